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
from ..graph.expressions.views import expand
from ..graph.placement.places import place_of_weight
from ..graph.placement.steps import Placement
from ..graph.running.plan import Arenas, PartitionPlan
from ..graph.running.tracing import fused, traced_layout
from ..primitives import dtypes, memory
from ..primitives.dtypes import INT64
from ..primitives.memory import Dims, MemoryDesc
from .listing import Listing, Local


class RunFailed(BaseException):
    """Carries an error of a plan's run, such as a failed verification, past the traced function to its caller."""


def _is_readable(array: np.ndarray) -> bool:
    """Whether plans can take it as it is."""
    is_plain = type(array) is np.ndarray and array.dtype is dtypes.canonical(array.dtype)
    return is_plain and array.flags.aligned and not memory.inexpressible(array)


def _readable(array: np.ndarray) -> np.ndarray:
    """A view if it has only another class or dtype object, as after a pickle. Otherwise a copy."""
    array, dtype = np.asarray(array), dtypes.canonical(array.dtype)
    return array.view(dtype) if array.flags.aligned and not memory.inexpressible(array) else array.astype(dtype)


def _copy_as_laid_out(array: np.ndarray) -> np.ndarray:
    place = place_of_weight(array)
    return np.ndarray(array.shape, array.dtype, place.buffer.content.copy(), place.offset, array.strides)


class _Variable(NamedTuple):
    formula: Size
    local: Local
    part: str
    """What follows the local's name to read it, such as ".shape[0]". Empty if the local is the integer itself."""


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
    def __init__(
        self, listing: Listing, settings: Local, *, arenas: Arenas, partitions: list[report.Partition] | None
    ) -> None:
        """If `partitions` is given, a report of each plan's run is added to it."""
        self.trace, self.partitions = Trace(exact=False), partitions
        self._listing, self._settings, self._arenas = listing, settings, arenas
        self._variables: list[_Variable] = []
        self._sizes: list[Size] = []
        """The variables that are not strides."""
        self._strided: dict[str, tuple[Input, MemoryDesc]] = {}
        """For the arrays that are not in C order, by name: what each must be, and how its tensor lies in it."""
        self._locals: dict[Any, Local] = {}
        """By the key of a formula."""
        self._unchecked: list[Tensor] = []
        """The inputs that no plan has compared with their types and shapes yet."""
        self.checked_lines: int | None = None
        """The length of the listing before the first plan or step."""

    def _size(self, value: int, source: tuple[Local, str], likely: Sequence[int] | None) -> tuple[Any, bool]:
        """The formula for a size, and whether it is a new variable. If not, the caller must see that they stay equal.

        Equal sizes share a variable, so that their loops fuse. A size that NumPy made is first sought among `likely`.
        """
        for other in (*(likely or ()), *self._sizes):
            if type(other) is Size and other.value == value:
                return other, False
        size = signed_variable(self.trace, value, least=2)
        if type(size) is Size:
            for other in self._sizes if likely is None else ():
                bool(size != other)  # leaves a guard, so that the plan, and its bits, depend on this call alone
            self._variables.append(_Variable(size, *source))
            self._sizes.append(size)
        return size, type(size) is Size

    def size_of(self, local: Local) -> int:
        """The formula for an integer that the replay has."""
        size, is_new = self._size(int(local.value), (local, ""), likely=())
        if not is_new:
            self._listing.require("{} == {}", local, self.local_of(size))
        return size

    def local_of(self, number: Any) -> Any:
        """Has the replay work out a formula. A plain number is returned as it is."""
        return self._source(number) if isinstance(settled(number), Formula) else settled(number)

    def _computed(self, formula: Any) -> Local:
        assign, atoms = self._listing.assign, self.trace.atoms
        if formula.op == "variable":
            _, local, part = next(each for each in self._variables if each.formula is formula)
            return assign("{}" + part, local) if part else local
        if formula.op != "polynomial":
            return assign("{}(*{})", OPERATIONS[formula.op], tuple(map(self.local_of, formula.operands)))
        terms = [[factor, *[self.local_of(atoms[each]) for each in monomial]] for monomial, factor in formula.operands]
        template = " + ".join([" * ".join(["{}"] * len(term)) for term in terms])
        return assign(template, *[each for term in terms for each in term])

    def admit(self, local: Local, likely: Sequence[int] | None) -> Tensor:
        """The tensor for an array that the replay has. `likely` is None unless a step of the replay made it."""
        if not _is_readable(local.value):
            self._listing.require("type({1}) is {2} and not {0}({1})", _is_readable, local, type(local.value))
            local = self._listing.assign("{}({})", _readable, local)
        array = local.value
        shape = tuple([self._size(size, (local, f".shape[{dim}]"), likely)[0] for dim, size in enumerate(array.shape)])
        if array.flags.c_contiguous:
            self._unchecked.append(tensor := held(local, shape))
            return tensor
        expected, desc, strides = traced_layout(self.trace, array, shape)
        self._variables += [_Variable(step, local, f".strides[{dim}]") for dim, step in strides.items()]
        self._strided[local.name] = expected, desc
        self._unchecked.append(tensor := held(local, desc.shape))
        return expand(tensor, shape)

    def run(self, results: Sequence[Tensor], spared: Sequence[Local] = ()) -> list[Local]:
        """Adds a plan that checks the guards so far, and computes each of `results` into a new array.

        In the traced call, it gets copies of the `spared` arrays.
        """
        if not results and not self._unchecked and not self.trace.guards:
            return []
        listing, settings = self._listing, self._settings
        self.start_work()
        plan, locals_ = self._plan(results, settings.value)
        arrays = [_copy_as_laid_out(each.value) if each in spared else each.value for each in locals_]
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

    def start_work(self) -> None:
        if self.checked_lines is None:
            self.checked_lines = len(self._listing)

    def _plan(self, results: Sequence[Tensor], settings: Settings) -> tuple[PartitionPlan, list[Local]]:
        results, by_tensor = _copied(results, self._unchecked)
        unchecked = [each.params for each in self._unchecked]
        inputs, descs = list[Input](), dict[Tensor, MemoryDesc]()
        for x, local in by_tensor.items():
            in_c_order = Input(x.dtype, x.shape, in_c_order=True), memory.dense(x.shape, x.dtype)
            expected, descs[x] = self._strided.get(local.name, in_c_order)
            inputs.append(expected)
        # The plan reads a variable from the array that it came from, or from one that was checked against that.
        checked = [each for each, local in zip(inputs, by_tensor.values()) if local not in unchecked]
        given = {id(size) for each in checked for size in (*each.shape, *each.strides)}
        given |= {id(each.formula) for each in self._variables if each.part and each.local in unchecked}
        if others := [each.formula for each in self._variables if id(each.formula) not in given]:
            inputs.append(Input(INT64, (len(others),), in_c_order=True, elements=others))
            array = self._listing.assign("{}({}, {})", np.array, tuple(map(self._source, others)), INT64)
            by_tensor[sizes := held(array, (len(others),))] = array
            descs[sizes] = memory.dense(sizes.shape, INT64)
        self.trace.culprit = "a rewrite"
        with np.errstate(all="ignore"):
            placement = Placement(descs, fused(results, settings.threads, recognising=False))
            plan = PartitionPlan(self.trace, inputs, placement)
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
            is_whole = same((start, size, step), (0, whole, 1))
            key.append(slice(None) if is_whole else slice(self.local_of(start), self.local_of(stop), step))
        return *key, ...
