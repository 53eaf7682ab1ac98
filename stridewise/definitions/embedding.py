"""The gradient of a table whose rows were picked by indices."""

from typing import TYPE_CHECKING, NamedTuple

from ..primitives import dtypes
from ..primitives.attributes import NATURAL, SIGNED, Attribute, Nullable
from ..primitives.definition import Definition, Operand, Outline, TensorParameter, float_types
from ..primitives.errors import ArgumentError, IndexRangeError
from ..primitives.gradients import GRAD, check_grad
from ..primitives.primitive import BenchdnnDriver, Limit, LogFields, Primitive
from ..primitives.problem import Problem
from ..primitives.tensors import MAX_RANK
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.writing import parts

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


class EmbeddingDetails(NamedTuple):
    """The inputs keep their own ranks."""

    padding_row: int | None


def _rule(grad: Operand, indices: Operand, rows: int, padding_index: int | None) -> Outline:
    width, (result, accumulator) = grad.desc.shape[-1], float_types(grad.desc.dtype)
    check_grad(grad, (*indices.desc.shape, width))
    if padding_index is not None and not -rows <= padding_index < rows:
        raise ArgumentError(f"padding_index {padding_index} is out of range for {rows} rows")
    return Outline(
        [grad.desc, indices.desc], (rows, width), order=None, dtype=result, accumulator=accumulator, steps=[],
        details=EmbeddingDetails(None if padding_index is None else padding_index % rows),
    )  # fmt: skip


def _limits(problem: Problem) -> list[Limit]:
    rows = problem.dst.shape[0]

    def error(index: int) -> Exception:
        return IndexRangeError(f"index {index} is out of bounds for a table of {rows} rows")

    return [Limit(1, low=-rows, high=rows - 1, error=error)]


def _log(problem: Problem) -> LogFields:
    padding = problem.details_as(EmbeddingDetails).padding_row
    sizes = parts.shapes(problem.inputs[0], problem.dst)
    return LogFields(parts.described(problem, whole=2), sizes, "" if padding is None else f"padding_index:{padding}")


def _read(draft: Draft) -> None:
    grad, table = draft.shapes(2)
    draft.definition, draft.out = EMBEDDING_BACKWARD, draft.desc("diff_wei", table)
    draft.tensors = {"grad": draft.desc("diff_dst", grad), "indices": draft.desc("indices", grad[:-1])}
    draft.values["rows"] = table[0]
    if "padding_index" in draft.auxiliary:
        draft.values["padding_index"] = spelling.integer(draft.word("padding_index"))


def _complete(case: "BenchdnnCase") -> None:
    """The shapes are those of the gradient and of the table."""
    rank = len(case.shapes()[0])
    case.ranks = {"wei": 2, "dst": max(1, rank - 1)}  # `add_tensor` goes by the latter
    case.add_tensor("indices", "s32")
    case.ranks["dst"] = rank


EMBEDDING_BACKWARD = Definition(
    "backward.embedding",
    Primitive(
        "embedding_backward",
        log=_log,
        readers={"embedding": _read},
        limits=_limits,
        benchdnn=(BenchdnnDriver("embedding_backward", "embedding", inputs="wei", complete=_complete),),
        propagation="backward_weights",
        result_role="diff_wei",
    ),
    doc="""The gradient of `table` in `take(table, indices, 0)`, for a matrix with that many `rows`.

    The row `padding_index` stays zero. An index out of range is an error, and nothing is written.
    """,
    tensors=(
        GRAD._replace(ranks=range(1, MAX_RANK + 1)),
        TensorParameter("indices", "indices", range(MAX_RANK), kinds=dtypes.INTEGER),
    ),
    attributes=(Attribute("rows", NATURAL), Attribute("padding_index", Nullable(SIGNED))),
    rule=_rule,
    positional="grad indices rows",
    out_ranks=range(2, 3),
)
