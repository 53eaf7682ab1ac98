"""What `Graph.compile` returns."""

from collections.abc import Sequence
from typing import Any

from ..primitives import pickles
from ..primitives.errors import ArgumentError, ArgumentTypeError
from ..primitives.tensors import Constant
from .feeds import Declared
from .model import Hint, Model, Node
from .partitioning import simplify
from .report import Report
from .running.engine import Engine


class CompiledGraph:
    """Call it with an array for each input, in the order of their indices. Threads can share it."""

    def __init__(self, model: Model, declared: Sequence[Declared], single: bool) -> None:
        """With `single`, a call returns its one output, and not a list."""
        nodes = simplify.needed(model.nodes, model.outputs)
        read = {name for node in nodes for name in node.reads}
        self._model = model._replace(nodes=nodes, constants={k: v for k, v in model.constants.items() if k in read})
        hints = {each.label: Hint(each.dtype.kind in "ib", each.shape) for each in declared}
        self._declared, self._single, self._engine = declared, single, Engine(self._model._replace(hint=hints.get))

    def __call__(self, *inputs: Any) -> Any:
        results = self._engine.run(self._feeds(inputs))
        return results[0] if self._single else results

    def explain(self, *inputs: Any) -> Report:
        """The partitions, fusions and implementations for these inputs. It runs the graph, as shapes may need data."""
        return self._engine.profile(self._feeds(inputs)).untimed()

    def profile(self, *inputs: Any) -> Report:
        """`explain`, with the time that each step took in one run."""
        return self._engine.profile(self._feeds(inputs))

    def _feeds(self, inputs: Sequence[Any]) -> dict[str, Any]:
        if len(inputs) != len(self._declared):
            raise ArgumentTypeError(f"the graph takes {len(self._declared)} inputs, but got {len(inputs)}")
        feeds, sizes = {}, dict[str, tuple[int, str]]()
        for declared, given in zip(self._declared, inputs):
            array = feeds[declared.label] = declared.check(given)
            for name, size in zip(declared.shape or (), array.shape):
                if isinstance(name, str) and sizes.setdefault(name, (size, declared.label))[0] != size:
                    raise ArgumentError(
                        "dim {!r} is {} in {} but {} in {}".format(name, *sizes[name], size, declared.label)
                    )
        return feeds

    def __reduce__(self) -> tuple[Any, ...]:
        model = self._model
        inputs = [(each.label, each.dtype, each.shape) for each in self._declared]
        nodes = [(n.name, n.op, n.inputs, n.outputs, n.attributes, n.opset) for n in model.nodes]
        return pickles.reduced("compiled graph", inputs, model.outputs, nodes, dict(model.constants), self._single)

    def __repr__(self) -> str:
        return f"<compiled graph of {len(self._model.nodes)} nodes and {len(self._declared)} inputs>"


def unpickled(
    inputs: list[Any], outputs: tuple[str, ...], nodes: list[Any], weights: dict[str, Any], single: bool
) -> CompiledGraph:
    declared = [Declared(*each) for each in inputs]
    # With pickle protocol 5 the weights may be views of memory that the receiver goes on to change.
    constants = {name: Constant(array)._array for name, array in weights.items()}
    labels = tuple([each.label for each in declared])
    model = Model(inputs=labels, outputs=outputs, nodes=[Node(*each) for each in nodes], constants=constants)
    return CompiledGraph(model, declared, single)
