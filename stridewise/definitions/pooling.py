"""Max and average pooling over one to three spatial dims, with PyTorch's rules for the last window."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..primitives import dtypes
from ..primitives.attributes import FLAG, Attribute, Nullable, PerDim
from ..primitives.definition import Definition, Operand, Outline, TensorParameter, float_types
from ..primitives.errors import ArgumentError
from ..primitives.layout import memory_order
from ..primitives.memory import Dims
from ..primitives.primitive import BenchdnnDriver, LogFields, Primitive
from ..primitives.problem import Problem, Window
from ..primitives.window import DILATION, IMAGE_RANKS, PADDING, padding_pairs, per_dim, reach_of
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.reading.sizes import WINDOW, Sizes, geometry
from ..verbose.reading.windows import crop, set_window
from ..verbose.writing import parts

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase

_COUNTS_PADDING = {"pooling_max": None, "pooling_avg_exclude_padding": False, "pooling_avg_include_padding": True}
"""By oneDNN's algorithm."""


class PoolDetails(NamedTuple):
    """A window may reach beyond the trailing padding; an average never counts that part."""

    op: str
    kernel: Dims
    count_include_pad: bool


def _rule(
    op: str, x: Operand, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, count_pad: bool = False
) -> Outline:
    image, dtype = x.desc.shape, x.desc.dtype
    kernel, dilation = per_dim("kernel", kernel, image), per_dim("dilation", dilation, image)
    stride = kernel if stride is None else per_dim("stride", stride, image)
    reach = reach_of(kernel, dilation)
    before, after = zip(*padding_pairs(padding, image, reach, stride=stride))
    shape = image[:2]
    for size, b, a, r, s in zip(image[2:], before, after, reach, stride):
        last = (size + b + a - r + (s - 1) * ceil_mode) // s
        if last < 0 and padding != "same":
            raise ArgumentError(f"the kernel spans {tuple(reach)}, more than the padded x of shape {image}")
        shape += (last + (last * s < size + b if ceil_mode else 1),)
    result, accumulator = (dtype, dtypes.widened(dtype)) if op == "max" else float_types(dtype)
    window, details = (
        Window(stride=stride, dilation=dilation, before=before, after=after, groups=1),
        PoolDetails(op, kernel, count_pad),
    )
    return Outline(
        [x.desc],
        shape,
        order=memory_order(x.desc),
        dtype=result,
        accumulator=accumulator,
        steps=[],
        window=window,
        details=details,
    )


def _log(problem: Problem) -> LogFields:
    (op, kernel, count_include_pad), shape = problem.details_as(PoolDetails), problem.dst.shape
    word = "max" if op == "max" else f"avg_{'include' if count_include_pad else 'exclude'}_padding"
    sizes = f"mb{shape[0]}ic{shape[1]}{parts.spatial(problem, kernel)}"
    return LogFields(parts.described(problem), sizes, f"alg:pooling_{word}")


def read_pooling(draft: Draft) -> None:
    sizes = Sizes(draft.record.sizes, WINDOW)
    counts_padding = spelling.lookup("algorithm", draft.word("alg"), _COUNTS_PADDING)
    window = geometry(sizes)
    draft.definition = MAX_POOL if counts_padding is None else AVG_POOL
    draft.tensors = {"x": draft.desc("src", sizes.image)}
    draft.out = draft.desc("dst", sizes.image[:2] + window.outputs)
    draft.values |= {"kernel": window.kernel, "count_include_pad": counts_padding}
    set_window(draft, window := crop(draft, window))
    if draft.values["padding"] != "same":
        dims = zip(draft.values["padding"], window.needed, window.stride)
        draft.values["ceil_mode"] = any(not 0 <= after - needed < stride for (_, after), needed, stride in dims)


def _complete(case: "BenchdnnCase") -> None:
    case.fit_named_sizes(WINDOW)
    algorithm = case.algorithm("pooling_")
    case.auxiliary["alg"] = _SHORT_ALGORITHMS.get(algorithm, algorithm)


_SHORT_ALGORITHMS = {"pooling_avg_np": "pooling_avg_exclude_padding", "pooling_avg_p": "pooling_avg_include_padding"}
_DRIVER = BenchdnnDriver(
    "pool",
    "pooling",
    options={"alg": "max", "mb": ""},
    complete=_complete,
    aliases={"max_pool": {"alg": "max"}, "avg_pool": {"alg": "avg_np"}},
)
_PRIMITIVE = Primitive(
    "pooling", log=_log, readers=dict.fromkeys(["pooling", "pooling_v2"], read_pooling), benchdnn=(_DRIVER,)
)
_TENSORS = (TensorParameter("x", "src", IMAGE_RANKS, kinds=dtypes.REAL),)
_GEOMETRY = (
    Attribute("kernel", PerDim()),
    Attribute("stride", Nullable(PerDim())),
    PADDING,
    DILATION,
    Attribute("ceil_mode", FLAG, False),
)
_COUNT_PAD = Attribute("count_include_pad", FLAG, False)


MAX_POOL = Definition(
    "max_pool",
    _PRIMITIVE,
    doc="The largest element in each window of `x` (N, C, spatial...). `stride` defaults to `kernel`. NaN is kept.",
    tensors=_TENSORS,
    attributes=_GEOMETRY,
    rule=partial(_rule, "max"),
    positional="x kernel",
)

AVG_POOL = Definition(
    "avg_pool",
    _PRIMITIVE,
    doc="The mean of each window of `x` (N, C, spatial...). What `ceil_mode` adds beyond the padding is never counted.",
    tensors=_TENSORS,
    attributes=(*_GEOMETRY, _COUNT_PAD),
    rule=partial(_rule, "avg"),
    positional="x kernel",
)
