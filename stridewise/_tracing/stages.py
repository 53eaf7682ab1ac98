"""Arrays as tensors whose sizes are formulas, and the plans that turn tensors back into arrays.

A tensor whose elements the replay has is an "input", and its `params` is the `Local` that holds them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._symbolic import Formula, Size, Trace, same, settled
from .._symbolic.formulas import OPERATIONS
from ..dispatch.sequence import Input
from ..dispatch.settings import Settings
from ..dispatch.variables import signed_variable
from ..graph import report
from ..graph.expressions.tensors import Tensor, in_order
from ..graph.expressions.views import expand, transpose
from ..graph.placement.steps import Placement
from ..graph.running.plan import Arenas, PartitionPlan
from ..graph.running.tracing import fused
from ..primitives import dtypes, memory
from ..primitives.dtypes import INT64, DType
from ..primitives.memory import Dims
from .listing import Listing, Local


class RunFailed(BaseException):
    """Carries an error of a plan's run, such as a failed verification, past the traced function to its caller."""


class ArrayLayout(NamedTuple):
    """How an array that plans cannot read as it is becomes one that they can."""

    dtype: DType
    order: Dims
    """Its dims from the largest stride down."""
    repeated: Dims
    """Those with a stride of zero."""
    is_copied: bool

    def core(self, array: np.ndarray) -> np.ndarray:
        """Without the repeats, and with the dims in that order."""
        kept = [slice(1) if dim in self.repeated else slice(None) for dim in range(array.ndim)]
        return np.asarray(array)[(*kept, ...)].transpose(self.order)

    def dense(self, array: np.ndarray) -> np.ndarray:
        dtype = dtypes.canonical(self.dtype)
        return self.core(array).astype(dtype, order="C") if self.is_copied else self.core(array).view(dtype)


def layout_of(array: np.ndarray) -> ArrayLayout | None:
    """None for an array that plans can read."""
    flags, dtype, dims = array.flags, array.dtype, range(array.ndim)
    if flags.c_contiguous and flags.aligned and dtype is dtypes.canonical(dtype) and type(array) is np.ndarray:
        return None
    repeated = tuple([dim for dim in dims if not array.strides[dim] and array.shape[dim] > 1 and array.size])
    order = dims if flags.c_contiguous else sorted(dims, key=lambda dim: -abs(array.strides[dim]))
    layout = ArrayLayout(dtype, tuple(order), repeated, is_copied=False)
    return layout._replace(is_copied=not (layout.core(array).flags.c_contiguous and flags.aligned and dtype.isnative))


def held(local: Local, shape: Dims) -> Tensor:
    return Tensor("input", inputs=(), params=local, shape=shape, dtype=local.value.dtype)


def _copied(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[list[Tensor], dict[Tensor, Local]]:
    """Rewrites change tensors and plans keep them, so they get copies. Also returns the inputs' copies."""
    ordered, copies, locals_ = in_order(results), dict[Tensor, Tensor](), dict[Tensor, Local]()
    for each in dict.fromkeys([*inputs, *results, *[operand for tensor in ordered for operand in tensor.inputs]]):
        if each.op == "input":
            copies[each] = Tensor("input", inputs=(), params=None, shape=each.shape, dtype=each.dtype)
            locals_[copies[each]] = each.params
    for each in ordered:
        operands, shape = [copies.get(x, x) for x in each.inputs], tuple(map(settled, each.shape))
        copy = copies[each] = Tensor(each.op, operands, params=each.params, shape=shape, dtype=each.dtype)
        copy.fold, copy.nodes = each.fold, each.nodes or ()
    return [copies.get(each, each) for each in results], locals_


class Stages:
    def __init__(self, listing: Listing, settings: Local, partitions: list[report.Partition] | None) -> None:
        """If `partitions` is given, a report of each plan's run is added to it."""
        self.trace, self.partitions = Trace(exact=False), partitions
        self._listing, self._settings, self._arenas = listing, settings, Arenas()
        self._variables: list[tuple[Size, Local, int | None]] = []
        """Each with the integer that it stands for, or with an array and one of its dims."""
        self._locals: dict[Any, Local] = {}
        """By the key of a formula."""
        self._unchecked: list[Tensor] = []
        """The inputs that no plan has compared with their types and shapes yet."""
        self.checked_lines: int | None = None
        """The length of the listing before the first plan."""

    def _size(self, value: int, source: tuple[Local, int | None], likely: Sequence[int] | None) -> tuple[int, bool]:
        """The formula for a size, and whether it is a new variable. If not, the caller must see that they stay equal.

        Equal sizes share a variable, so that their loops fuse. A size that NumPy made is first sought among `likely`.
        """
        variables = [each for each, _, _ in self._variables]
        for other in (*(likely or ()), *variables):
            if type(other) is Size and other.value == value:
                return other, False
        size = signed_variable(self.trace, value, least=2)
        if type(size) is Size:
            self._variables.append((size, *source))
            for other in variables if likely is None else ():
                bool(size != other)  # leaves a guard, so that the plan, and its bits, depend on this call alone
        return size, type(size) is Size

    def size_of(self, local: Local, dim: int | None = None) -> int:
        """For an integer, or for a dim of an array that is no plan's input."""
        local = local if dim is None else self._listing.assign("{}.shape[{}]", local, dim)
        size, is_new = self._size(int(local.value), (local, None), likely=())
        if not is_new:
            self._listing.require("{} == {}", local, self.local_of(size))
        return size

    def local_of(self, number: Any) -> Any:
        """Has the replay work out a formula. A plain number is returned as it is."""
        return self._source(number) if isinstance(settled(number), Formula) else settled(number)

    def _computed(self, formula: Any) -> Local:
        assign, atoms = self._listing.assign, self.trace.atoms
        if formula.op == "variable":
            local, dim = next((local, dim) for each, local, dim in self._variables if each is formula)
            return local if dim is None else assign("{}.shape[{}]", local, dim)
        if formula.op != "polynomial":
            return assign("{}(*{})", OPERATIONS[formula.op], tuple(map(self.local_of, formula.operands)))
        terms = [[factor, *[self.local_of(atoms[each]) for each in monomial]] for monomial, factor in formula.operands]
        template = " + ".join([" * ".join(["{}"] * len(term)) for term in terms])
        return assign(template, *[each for term in terms for each in term])

    def admit(self, local: Local, likely: Sequence[int] | None) -> Tensor:
        """The tensor for an array that the replay has. `likely` is None unless a step of the replay made it."""
        array, layout = local.value, layout_of(local.value)
        if layout:
            expected = type(array), self._listing.constant(layout)
            self._listing.require("type({1}) is {2} and {0}({1}) == {3}", layout_of, local, *expected)
        dense = self._listing.assign("{}({})", layout.dense, local) if layout else local
        shape = tuple([self._size(size, (dense, dim), likely)[0] for dim, size in enumerate(dense.value.shape)])
        self._unchecked.append(tensor := held(dense, shape))
        if not layout:
            return tensor
        tensor = transpose(tensor, map(layout.order.index, range(array.ndim)))
        sizes = enumerate(tensor.shape)
        return expand(tensor, [self.size_of(local, dim) if dim in layout.repeated else size for dim, size in sizes])

    def run(self, results: Sequence[Tensor], spared: Sequence[Local] = ()) -> list[Local]:
        """Adds a plan that checks the guards so far, and computes each of `results` into a new array.

        In the traced call, it gets copies of the `spared` arrays.
        """
        if not results and not self._unchecked and not self.trace.guards:
            return []
        listing, settings = self._listing, self._settings
        if self.checked_lines is None:
            self.checked_lines = len(listing)
        plan, locals_ = self._plan(results, settings.value)
        arrays = [each.value.copy() if each in spared else each.value for each in locals_]
        record = None if self.partitions is None else report.Recording()
        try:
            outputs = plan.run(arrays, self._arenas, settings.value, record)
        except Exception as error:
            raise RunFailed from error
        assert outputs is not None, "a plan declined the inputs that it was made for"
        if record and record.steps and self.partitions is not None:
            self.partitions.append(record.partition(""))
        made = listing.assign_known(outputs, "{}({}, {}, {}, None)", plan.run, tuple(locals_), self._arenas, settings)
        listing.require("{} is not None", made)
        return [listing.assign(f"{{}}[{index}]", made) for index in range(len(results))]

    def _plan(self, results: Sequence[Tensor], settings: Settings) -> tuple[PartitionPlan, list[Local]]:
        results, by_tensor = _copied(results, self._unchecked)
        unchecked = [each.params for each in self._unchecked]
        inputs = [Input(x.dtype, x.shape, in_c_order=True) for x in by_tensor]
        # The plan reads a variable from the array that it came from, or from one that was checked against that.
        given = {id(size) for x, local in by_tensor.items() if local not in unchecked for size in x.shape}
        given |= {id(each) for each, local, dim in self._variables if dim is not None and local in unchecked}
        if others := [each for each, _, _ in self._variables if id(each) not in given]:
            inputs.append(Input(INT64, (len(others),), in_c_order=True, elements=others))
            array = self._listing.assign("{}({}, {})", np.array, tuple(map(self._source, others)), INT64)
            by_tensor[Tensor("input", inputs=(), params=None, shape=(len(others),), dtype=INT64)] = array
        self.trace.culprit = "a rewrite"
        with np.errstate(all="ignore"):
            descs = {each: memory.dense(each.shape, each.dtype) for each in by_tensor}
            plan = PartitionPlan(
                self.trace, inputs, Placement(descs, fused(results, settings.threads, recognising=False))
            )
        self._unchecked.clear()
        self.trace.guards = []
        return plan, list(by_tensor.values())

    def _source(self, formula: Formula) -> Local:
        """As `local_of`, even if guards have left it one value."""
        if formula.key not in self._locals:
            self._locals[formula.key] = self._computed(formula)
        return self._locals[formula.key]

    def viewed(self, array: Local, views: Sequence[Tensor]) -> Local:
        """Has NumPy apply views to an array."""
        assign = self._listing.assign
        for view in views:
            if view.op == "slice":
                array = assign("{}[{}]", array, self.key_of(view.params, view.inputs[0].shape))
            elif view.op == "transpose":
                array = assign("{}.transpose({})", array, view.params)
            else:
                function = np.ndarray.reshape if view.op == "reshape" else np.broadcast_to
                array = assign("{}({}, {})", function, array, tuple(map(self.local_of, view.shape)))
        return array

    def key_of(self, spans: Sequence[Any], shape: Dims) -> tuple[Any, ...]:
        """The index that selects those spans of an array."""
        key = []
        for (start, size, step), whole in zip(spans, shape):
            # Counted from the end, a stop before the first element is not mistaken for the last element.
            stop = start + (size - 1) * step + 1 if step > 0 else start + (size - 1) * step - 1 - whole
            ends = (None, None) if same((start, size, step), (0, whole, 1)) else map(self.local_of, (start, stop))
            key.append(slice(*ends, step))
        return *key, ...
