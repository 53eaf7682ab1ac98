"""One recurrent layer over a whole sequence: an LSTM, a GRU or a plain RNN. Weights are laid out as PyTorch's.

A primitive has one result, so the final states follow the outputs along time. `sw.lstm` and its kin cut them apart.
"""

import math
import re
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..primitives import dtypes
from ..primitives.activations import Activation, Activations, read_activations
from ..primitives.attributes import FLAG, Attribute, Finite, Nullable, OneOf
from ..primitives.definition import Definition, Keywords, Outline, TensorParameter, float_types
from ..primitives.dtypes import DType
from ..primitives.errors import ArgumentError
from ..primitives.memory import Dims, MemoryDesc, dense, describe, with_rank
from ..primitives.primitive import BenchdnnDriver, LogFields, Primitive
from ..primitives.problem import Problem, Step
from ..verbose.reading import spelling
from ..verbose.reading.draft import Draft
from ..verbose.reading.sizes import Sizes
from ..verbose.writing import words

if TYPE_CHECKING:
    from ..verbose.reading.benchdnn.case import BenchdnnCase


class Cell(NamedTuple):
    gates: int
    states: int
    """The hidden state, and for an LSTM the cell state too."""
    activations: str
    """The usual ones."""
    logged: str


CELLS = {
    "lstm": Cell(gates=4, states=2, activations="sigmoid+tanh+tanh", logged="vanilla_lstm"),
    "gru": Cell(gates=3, states=1, activations="sigmoid+tanh", logged="lbr_gru"),
    "rnn": Cell(gates=1, states=1, activations="tanh", logged="vanilla_rnn"),
    "coupled_lstm": Cell(gates=4, states=2, activations="sigmoid+tanh+tanh", logged="coupled_lstm"),
    "reset_first_gru": Cell(gates=3, states=1, activations="sigmoid+tanh", logged="vanilla_gru"),
}
_DIRECTIONS = {
    "forward": "unidirectional_left2right",
    "reverse": "unidirectional_right2left",
    "bidirectional": "bidirectional_concat",
}
"""With oneDNN's names."""
_ONNX_GATES, _ONNX_PEEPHOLES = {1: (0,), 3: (1, 0, 2), 4: (0, 2, 3, 1)}, (0, 2, 1)
"""Where ONNX has each of PyTorch's, the gates by their number."""
_RESULT_ORDER = 0, 2, 1, 3
"""Each item's directions lie side by side, as in PyTorch's output."""


class RecurrenceDetails(NamedTuple):
    """All inputs but x and the lengths have a first dim for the directions."""

    cell: str
    direction: str
    activations: tuple[Activation, ...]
    clip: float | None
    onnx_order: bool = False
    """Whether the gates and the peepholes lie in ONNX's order."""
    rounds_hidden: bool = False
    """Whether a direction's hidden state is rounded for each product, as by DynamicQuantizeLinear and back."""

    @property
    def gate_places(self) -> Dims:
        """Where each of PyTorch's gates lies in the weights and the biases."""
        gates = CELLS[self.cell].gates
        return _ONNX_GATES[gates] if self.onnx_order else tuple(range(gates))

    @property
    def peephole_places(self) -> Dims:
        """The same for the peepholes of the input, forget and output gates."""
        return _ONNX_PEEPHOLES if self.onnx_order else (0, 1, 2)

    @property
    def backwards(self) -> list[bool]:
        """For each direction."""
        return [False, True] if self.direction == "bidirectional" else [self.direction == "reverse"]

    def functions(self, dtype: DType) -> list[tuple[Step, ...]]:
        """The activations as steps. The third is of an LSTM's cell state, which is not clipped."""
        return [each.steps(dtype, self.clip if index < 2 else None) for index, each in enumerate(self.activations)]


_TENSORS = (
    TensorParameter("x", "src_layer", range(3, 4), kinds=dtypes.REAL),
    TensorParameter("w_ih", "wei_layer", range(2, 4), kinds=dtypes.REAL),
    TensorParameter("w_hh", "wei_iter", range(2, 4), kinds=dtypes.REAL),
    TensorParameter("b_ih", "bias", range(1, 3), optional=True, kinds=dtypes.REAL),
    TensorParameter("b_hh", "bias_iter", range(1, 3), optional=True, kinds=dtypes.REAL),
    TensorParameter("lengths", "lengths", range(1, 2), optional=True, kinds=dtypes.INTEGER),
    TensorParameter("h0", "src_iter", range(2, 4), optional=True, kinds=dtypes.REAL),
    TensorParameter("c0", "src_iter_c", range(2, 4), optional=True, kinds=dtypes.REAL),
    TensorParameter("peepholes", "wei_peephole", range(1, 3), optional=True, kinds=dtypes.REAL),
)
_NAMES = {each.role: each.name for each in _TENSORS}


def slots_of(problem: Problem) -> dict[str, int]:
    """The place of each tensor that is present among the inputs, by its name."""
    return {_NAMES[role]: slot for slot, role in enumerate(problem.roles[: problem.own_inputs])}


def _shapes(x: Dims, *, directions: int, gates: int, size: int) -> dict[str, Dims]:
    """Those of all the tensors, for that hidden size."""
    (_, batch, features), columns = x, (directions, gates * size)
    shapes = {"x": x, "w_ih": (*columns, features), "w_hh": (*columns, size), "b_ih": columns, "b_hh": columns}
    state = directions, batch, size
    return shapes | {"h0": state, "c0": state, "lengths": (batch,), "peepholes": (directions, 3 * size)}


def _rule(*arguments: Any) -> Outline:
    operands, (cell, direction, activations, clip) = arguments[: len(_TENSORS)], arguments[len(_TENSORS) :]
    given = {tensor.name: operand.desc for tensor, operand in zip(_TENSORS, operands) if operand}
    kind, directions = CELLS[cell], 1 + (direction == "bidirectional")
    details = RecurrenceDetails(cell, direction, read_activations(activations or kind.activations), clip)
    if len(details.activations) != (needed := len(read_activations(kind.activations))):
        raise ArgumentError(f"the cell {cell} takes {needed} activations, not {len(details.activations)}")
    for name in ("c0", "peepholes"):
        if name in given and kind.states == 1:
            raise ArgumentError(f"the cell {cell} takes no {name}")
    (steps, batch, _), size = given["x"].shape, given["w_hh"].shape[-1]
    shapes = _shapes(given["x"].shape, directions=directions, gates=kind.gates, size=size)
    inputs = [with_rank(desc, max(len(desc.shape), len(shapes[name]))) for name, desc in given.items()]
    for name, desc in zip(given, inputs):
        if desc.shape != shapes[name]:
            wanted = shapes[name][-len(given[name].shape) :] if directions == 1 else shapes[name]
            raise ArgumentError(
                f"{name} has shape {given[name].shape}, but needs {wanted} for a {direction} {cell} with a hidden "
                f"size of {size}, on {steps} steps of a batch of {batch} with {given['x'].shape[2]} features"
            )
    common = reduce(lambda a, b: dtypes.resolve(np.multiply, a, b)[-1], [desc.dtype for desc in inputs[:3]])
    result, accumulator = float_types(common)
    shape = steps + kind.states, directions, batch, size
    return Outline(inputs, shape, order=_RESULT_ORDER, dtype=result, accumulator=accumulator, steps=[], details=details)


def _onnx_rule(*arguments: Any) -> Outline:
    outline, rounds_hidden = _rule(*arguments[:-1]), arguments[-1]
    if rounds_hidden and CELLS[outline.details.cell].states == 1:
        raise ArgumentError("only an LSTM can round its hidden state")
    return outline._replace(details=outline.details._replace(onnx_order=True, rounds_hidden=rounds_hidden))


def _from_onnx(*, rounds_hidden: bool, **keywords: Any) -> Keywords | str:
    """A model's call in PyTorch's order of gates, for a user's implementation."""
    if rounds_hidden:
        return "the hidden state is quantized"
    for name in ("w_ih", "w_hh", "b_ih", "b_hh", "peepholes"):
        if isinstance(tensor := keywords[name], np.ndarray):
            places = _ONNX_PEEPHOLES if name == "peepholes" else _ONNX_GATES[CELLS[keywords["cell"]].gates]
            gates = np.split(tensor, len(places), 1)
            keywords[name] = np.concatenate([gates[place] for place in places], 1)
    return keywords


def _multiply_adds(problem: Problem) -> int:
    x, w_ih, w_hh = (desc.shape for desc in problem.inputs[:3])
    return math.prod(x[:2]) * (math.prod(w_ih) + math.prod(w_hh))


# The log. oneDNN gives all tensors but x a first dim for the layers, and splits the gates from the units:
# weights are (layers, directions, inputs, gates, units).


def _as_in_onednn(name: str, desc: MemoryDesc, size: int) -> MemoryDesc:
    if name in ("x", "lengths"):
        return desc
    if name in ("h0", "c0"):
        return with_rank(desc, 4)
    (directions, columns, *depth), (outer, step, *inner) = desc.shape, desc.strides
    shape = 1, directions, *depth, columns // (size or 1), size
    return describe(shape, desc.dtype, (0, outer, *inner, step * size, step))


def _log(problem: Problem) -> LogFields:
    cell, direction, activations, clip, onnx_order, rounds_hidden = problem.details_as(RecurrenceDetails)
    (steps, batch, features), size, slots = problem.inputs[0].shape, problem.dst.shape[-1], slots_of(problem)
    described = [
        words.descriptor(problem.roles[slot], _as_in_onednn(name, problem.inputs[slot], size))
        for name, slot in slots.items()
    ]
    text = "+".join(map(str, activations))
    activation = _RNN_ACTIVATIONS.get(text) if cell == "rnn" else None
    return LogFields(
        described,
        f"l1t{steps}mb{batch}sic{size}slc{features}dhc{size}dic{size}",
        f"alg:{CELLS[cell].logged} direction:{_DIRECTIONS[direction]} activation:{activation or 'undef'} flags:",
        attributes={
            "activations": [] if activation or text == CELLS[cell].activations else [text],
            "clip": [] if clip is None else [words.number(clip)],
            "onnx": ["gate_order"] * onnx_order + ["rounded_hidden"] * rounds_hidden,
        },
    )


_RNN_ACTIVATIONS = {"tanh": "eltwise_tanh", "relu": "eltwise_relu", "sigmoid": "eltwise_logistic"}
_SIZES = "l", "t", "mb", "sic", "slc", "dhc", "dic"


def _sizes(text: str) -> tuple[Dims, int]:
    """The shape of x and the hidden size, with benchdnn's defaults."""
    sizes = Sizes(text, _SIZES)
    size = sizes.get("dhc", sizes["sic"])
    if sizes.get("l", 1) != 1:
        raise ArgumentError("stridewise's rnn has one layer in each call")
    if sizes["sic"] != size or sizes.get("dic", size) != size:
        raise ArgumentError("stridewise's rnn has no projection, so sic, dhc and dic must be equal")
    return (sizes.get("t", 1), sizes["mb"], sizes.get("slc", size)), size


def _read_tensor(draft: Draft, tensor: TensorParameter, shape: Dims, size: int) -> MemoryDesc:
    """The inverse of `_as_in_onednn`. Weights whose gates and units are not one dim in memory become dense."""
    plain = MemoryDesc(shape, spelling.dtype(draft.memory(tensor.role).type))
    logged = draft.desc(tensor.role, _as_in_onednn(tensor.name, plain, size).shape, channels=False)
    if tensor.name in ("x", "lengths", "h0", "c0"):
        return describe(shape, plain.dtype, logged.strides[-len(shape) :])
    _, outer, *inner, gate_step, step = logged.strides
    if size > 1 and shape[1] > size and gate_step != step * size:
        return plain
    return describe(shape, plain.dtype, (outer, step if size > 1 else gate_step, *inner))


def _read(draft: Draft) -> None:
    cell = spelling.lookup("algorithm", draft.word("alg"), {each.logged: name for name, each in CELLS.items()})
    direction = spelling.lookup("direction", draft.word("direction"), {b: a for a, b in _DIRECTIONS.items()})
    activations = draft.attributes.get("activations")
    if cell == "rnn" and not activations:
        activations = spelling.lookup(
            "activation", draft.word("activation"), {b: a for a, b in _RNN_ACTIVATIONS.items()}
        )
    draft.values |= {"cell": cell, "direction": direction, "activations": activations}
    draft.take_numbers(clip="clip")
    (x, size), directions = _sizes(draft.record.sizes), 1 + (direction == "bidirectional")
    result = x[0] + CELLS[cell].states, directions, x[1], size
    if draft.record.ours:
        draft.out = draft.desc("dst", result)
    else:
        _complete_as_onednn(draft, cell)
        draft.out = dense(result, spelling.dtype(draft.memory("dst_layer").type), _RESULT_ORDER)
    shapes = _shapes(x, directions=directions, gates=CELLS[cell].gates, size=size)
    present = [each for each in _TENSORS if each.role in draft.memories or not each.optional]
    draft.definition = ONNX_RECURRENCE if draft.entries("onnx") else RECURRENCE
    draft.values["rounds_hidden"] = "rounded_hidden" in draft.entries("onnx")
    draft.tensors = {each.name: _read_tensor(draft, each, shapes[each.name], size) for each in present}


def _complete_as_onednn(draft: Draft, cell: str) -> None:
    """Adds what oneDNN's lines take for granted."""
    memories = draft.memories
    if "wei_proj" in memories or dtypes.kind(spelling.dtype(draft.memory("wei_layer").type)) != "f":
        raise ArgumentError("stridewise's rnn has no projection, and is not quantized")
    draft.constants |= {"wei_layer", "wei_iter"}
    if "src_iter" in memories and CELLS[cell].states == 2:
        memories["src_iter_c"] = memories["src_iter"]
    if "bias" in memories and cell == "gru":
        memories["bias_iter"] = memories["bias"] = memories["bias"]._replace(strides=None)


def _complete(case: "BenchdnnCase") -> None:
    options, direction = case.options, case.options["direction"].lower()
    options["dir"] = options["prop"]
    if options["with-projection"].lower() == "true":
        raise ArgumentError("stridewise's rnn has no projection")
    sizes = Sizes(case.sizes, _SIZES)
    sizes["mb"] = spelling.integer(options["mb"]) or sizes["mb"]
    case.sizes = "".join(f"{name}{size}" for name, size in sizes.items())
    case.auxiliary = {
        "alg": options["alg"],
        "direction": f"{'uni' if '2' in direction else 'bi'}directional_{direction}",
        "activation": f"eltwise_{options['activation']}",
    }
    roles = ["wei_layer", "wei_iter", "bias", "src_iter", "dst_layer"]
    roles += ["wei_peephole"] * (options["with-peephole"].lower() == "true")
    case.ranks = dict.fromkeys(["src_layer", "dst"], 3)
    if re.search("(?i)[su]8", options.get("cfg", "")):
        raise ArgumentError("stridewise's rnn is not quantized")
    options["cfg"] = re.sub(r"(?<=16)f32$", "", options.get("cfg", "f32"))  # a further type is the cell state's
    options["tag"] = options.get("tag", "abx").partition(":")[0]
    for role in roles:
        case.add_tensor(role, case.types()[0])


_DRIVER = BenchdnnDriver(
    "rnn",
    "rnn",
    inputs="src_layer",
    options={
        "prop": "FWD_I", "alg": "VANILLA_RNN", "direction": "left2right", "activation": "RELU", "mb": "0",
        "with-peephole": "false", "with-projection": "false", "trivial-strides": "", "scaling": "", "flags": "",
    },
    complete=_complete,
    aliases={"lstm": {"alg": "VANILLA_LSTM"}, "gru": {"alg": "LBR_GRU"}},
)  # fmt: skip

RECURRENCE = Definition(
    "recurrence",
    Primitive(
        "rnn",
        log=_log,
        readers={"rnn": _read},
        benchdnn=(_DRIVER,),
        log_attributes=("activations", "clip", "onnx"),
        multiply_adds=_multiply_adds,
    ),
    doc="""The hidden states of a recurrent layer on `x` (steps, batch, features), followed by its final states.

    The result is (steps + 1, directions, batch, hidden), and has one step more for an LSTM's cell state. This is the
    primitive behind `lstm`, `gru` and `rnn`, which describe the tensors.
    """,
    tensors=_TENSORS,
    attributes=(
        Attribute("cell", OneOf(CELLS), "lstm"),
        Attribute("direction", OneOf(_DIRECTIONS), "forward"),
        Attribute("activations", Nullable(Activations())),
        Attribute("clip", Nullable(Finite(minimum=0))),
    ),
    rule=_rule,
    out_ranks=range(4, 5),
    restates={"onnx_recurrence": _from_onnx},
)

ONNX_RECURRENCE = replace(
    RECURRENCE,
    name="onnx_recurrence",
    attributes=(*RECURRENCE.attributes, Attribute("rounds_hidden", FLAG, False)),
    rule=_onnx_rule,
    public=False,
)
"""Takes a model's weights as they lie, which spares a copy in PyTorch's order."""
