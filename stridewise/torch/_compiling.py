"""The backend. AOTAutograd calls it back with a graph for inference, or with one for each pass of training."""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import trace_rules
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, detect_fake_mode
from torch._prims.rng_prims import run_with_rng_state
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from ..dispatch.executable import physical_memory
from ..graph.expressions.tensors import known
from ..jit.runtime import results
from ..primitives.attributes import FLAG
from ..primitives.errors import ArgumentError
from ..primitives.pytorch import borrowed
from ._decompositions import aten, decompositions
from ._interpolation import keep_interpolations_whole
from ._lowering import example_of
from ._saving import drop_unread_arguments, save_what_changed_inputs_gave
from ._splitting import Splitter
from ._weights import Weights

trace_rules.add("stridewise")  # so a plain call within compiled code is a graph break, and is not traced

_KEPT_SHARE = 4
"""Each step of training frees what it saved, and the next needs it again. Up to this part of the memory is kept."""
_IN_PLACE = {aten.index_copy.default: aten.index_copy_.default, aten.index_put.default: aten.index_put_.default}


def _describe_redrawn(graph: fx.Graph) -> None:
    """PyTorch gives no example of the random numbers that a checkpoint draws again, such as a dropout's mask."""
    mode = detect_fake_mode(list(map(example_of, graph.find_nodes(op="placeholder"))))
    for node in graph.find_nodes(op="call_function", target=run_with_rng_state) if mode else ():
        (_, draw, *arguments), keywords = fx.map_arg((node.args, node.kwargs), example_of)
        with mode, enable_python_dispatcher():
            node.meta["val"] = draw(*arguments, **keywords)


def _update_in_place(graph: fx.Graph) -> None:
    """A few new rows of an input, such as a cache of keys, then cost no copies of all of it.

    The first outputs are the changed inputs' new values. AOTAutograd copies each back, unless it is the input.
    """
    context = TracingContext.try_get()
    facts, inputs = context and context.fw_metadata, graph.find_nodes(op="placeholder")
    if not facts or facts.tokens or len(inputs) != len(facts.input_info):
        return
    for place, new in zip(facts.mutated_inp_runtime_indices, graph.output_node().args[0]):
        old, change = inputs[place], facts.input_info[place]
        if new.target not in _IN_PLACE or change.requires_grad or change.mutates_metadata or list(old.users) != [new]:
            continue
        is_read = old in tree_leaves(new.args[1:])
        if not is_read and statically_known_true(sym_eq(example_of(old).stride(), example_of(new).stride())):
            new.target = _IN_PLACE[new.target]


def _weight_places() -> set[int]:
    """Among the inputs of the graph at hand: the parameters and buffers that it does not change itself."""
    context = TracingContext.try_get()
    facts = context and context.fw_metadata
    if not facts:
        return set()
    return {place for place in facts.static_input_indices if not facts.input_info[place].mutates_data}


def _in_memory(gradient: Any) -> Any:
    """Autograd may pass zeros that have no memory, or a pending negation. Dynamo guards the other inputs."""
    is_lazy = isinstance(gradient, torch.Tensor) and (gradient._is_zerotensor() or gradient.is_neg())
    return gradient.clone() if is_lazy else gradient


def _compiled(splitter: Splitter, module: fx.GraphModule, weights: set[int]) -> Callable[[list[Any]], Sequence[Any]]:
    function = splitter.function()
    read = {node for partition in splitter.partitions for node in partition.inputs}
    inputs = module.graph.find_nodes(op="placeholder")
    stored = {node: operator.attrgetter(node.target)(module) for node in read if node.op == "get_attr"}
    constants = {node: known(borrowed(tensor).copy()) for node, tensor in stored.items()}
    plans_for = Weights(
        {i: node for i, node in enumerate(inputs) if i in weights and node in read}, constants
    ).plans_for

    gradients = [place for place, node in enumerate(inputs) if node.name.startswith("tangents")]

    def run(arguments: list[Any]) -> Sequence[Any]:
        for place in gradients:
            arguments[place] = _in_memory(arguments[place])
        return function(plans_for(arguments), *arguments)

    run._boxed_call = True  # type: ignore[attr-defined]  # tells AOTAutograd to pass one list
    return run


class _Callbacks:
    """The callbacks for one of Dynamo's graphs."""

    def __init__(self, constant_weights: bool) -> None:
        self._constant_weights = constant_weights
        self._returned: int | None = None

    def partition(self, joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
        self._returned = num_fwd_outputs
        results.keep_up_to(int(min(physical_memory(), sys.maxsize)) // _KEPT_SHARE)
        drop_unread_arguments(joint.graph)
        save_what_changed_inputs_gave(joint.graph)
        return min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)

    def inference(self, module: fx.GraphModule, examples: Any) -> Any:
        _update_in_place(module.graph)
        splitter = Splitter(module, returned=None, is_backward=False, is_inference=True)
        return _compiled(splitter, module, _weight_places() if self._constant_weights else set())

    def forward(self, module: fx.GraphModule, examples: Any) -> Any:
        return _compiled(
            Splitter(module, returned=self._returned, is_backward=False, is_inference=False), module, set()
        )

    def backward(self, module: fx.GraphModule, examples: Any) -> Any:
        _describe_redrawn(module.graph)
        return _compiled(Splitter(module, returned=None, is_backward=True, is_inference=False), module, set())


def backend(
    module: fx.GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """For `torch.compile(model, backend=...)`, which also finds it by the name "stridewise".

    With `options={"constant_weights": False}`, inference reads the weights anew in each call.
    """
    others = dict(options or {})
    passes = _Callbacks(constant_weights=FLAG.parse(others.pop("constant_weights", True), "constant_weights"))
    if unknown := [*others, *["mode"] * (mode is not None)]:
        raise ArgumentError(f"the backend takes no {unknown[0]}; its one option is constant_weights")
    keep_interpolations_whole(module)
    return aot_autograd(
        inference_compiler=passes.inference,
        fw_compiler=passes.forward,
        bw_compiler=passes.backward,
        partition_fn=passes.partition,
        decompositions=decompositions(),
    )(module, example_inputs)
