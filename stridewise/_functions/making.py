"""Makes the public functions from the definitions, and those of `stridewise.post` from the operations.

Each is compiled from a few lines of source, as a dataclass's methods are. So it has a true signature, and Python binds
its arguments at no further cost. That of `sw.softmax` is:

    def softmax(x: TensorLike, axis: int = -1, *, out: Out = None, post_ops: PostOps = ()) -> np.ndarray:
        return run(Call(definition, (x,), (axis,), post_ops, out))
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from .. import _typing, definitions  # noqa: F401
from ..dispatch.arguments import Call
from ..dispatch.eager import run, run_pair, run_single
from ..primitives import post_ops
from ..primitives.attributes import Attribute, Bound, Nullable
from ..primitives.definition import DEFINITIONS, STORAGE, Definition, public_definitions
from ..primitives.operations import BINARY_OPERATIONS, OPERATIONS, Operation

_ANNOTATIONS = {
    "integer": "int", "axis": "int", "boolean": "bool", "float": "float", "scalar": "complex", "choice": "str",
    "layout": "str", "activations": "str",
    "dtype": "DTypeLike", "axes": "PerDim", "per_dim": "PerDim", "padding": "Padding",
}  # fmt: skip
"""By the name of an attribute's type, in the words of `_typing`."""


class Source(NamedTuple):
    name: str
    parameters: str
    doc: str
    body: str


class Meaning(NamedTuple):
    definition: Definition
    fixed: dict[str, str]
    """The attribute that the function's name gives, as "add" does for `op`."""

    @property
    def name(self) -> str:
        """The function's, within `stridewise`."""
        return next(iter(self.fixed.values()), self.definition.name)


def _declared(attribute: Attribute) -> str:
    kind = attribute.type
    annotation = "float" if isinstance(kind, Bound) else _ANNOTATIONS[kind.name]
    default = "" if attribute.required else f" = {attribute.default!r}"
    return f"{attribute.name}: {annotation}{' | None' * isinstance(kind, Nullable)}{default}"


def _parameters(definition: Definition, fixed: dict[str, str]) -> str:
    declared = {}
    for slot, tensor in enumerate(definition.tensors):
        annotation = "Factor" if definition.takes_quantized and slot < 2 else "TensorLike"
        declared[tensor.name] = f"{tensor.name}: {annotation}{' | None = None' * tensor.optional}"
    declared |= {each.name: _declared(each) for each in definition.attributes if each not in STORAGE}
    declared |= {"out": "out: Out = None", "post_ops": "post_ops: PostOps = ()"}
    declared |= {each.name: _declared(each) for each in definition.attributes if each in STORAGE}
    positional = definition.positional.split() or [tensor.name for tensor in definition.tensors]
    names = [*positional, "*", *[name for name in declared if name not in positional]]
    return ", ".join(declared.get(name, name) for name in names if name not in fixed)


def _tuple(entries: Sequence[str]) -> str:
    return f"({''.join(f'{each}, ' for each in entries)})"


def _body(definition: Definition, fixed: dict[str, str]) -> str:
    tensors = [each.name for each in definition.tensors]
    attributes = ["fixed" if each.name in fixed else each.name for each in definition.attributes]
    body = f"return run(Call(definition, {_tuple(tensors)}, {_tuple(attributes)}, post_ops, out))"
    required = [each.name for each in definition.tensors if not each.optional]
    free = [each for each in definition.attributes if each.name not in fixed]
    if len(tensors) == 1 and not attributes:
        return f"if post_ops is NO_POST_OPS: return run_single(definition, {tensors[0]}, out)\n    {body}"
    if len(required) != 2 or any(each not in STORAGE for each in free):
        return body
    # Two tensors and nothing more take a shorter way, which halves the time of a tiny call.
    unused = [f"{name} is None" for name in tensors[2:]] + ["post_ops is NO_POST_OPS"]
    unused += [f"{each.name} is {'None' if each.default is None else f'default_{each.name}'}" for each in free]
    shortcut = f"return run_pair(definition, fixed, {', '.join(required)}, out)"
    return f"if {' and '.join(unused)}: {shortcut}\n    {body}"


def function_sources() -> Iterator[tuple[Source, Meaning]]:
    for definition in public_definitions():
        for name, doc in {definition.name: definition.doc, **definition.shorthands}.items():
            fixed = {} if name == definition.name else {definition.attributes[0].name: name}
            yield (
                Source(name.removeprefix("backward."), _parameters(definition, fixed), doc, _body(definition, fixed)),
                Meaning(definition, fixed),
            )


def _post_op_source(operation: Operation) -> Source:
    op = operation.name
    if op in BINARY_OPERATIONS:
        doc = f"`numpy.{op}(result, tensor)`, or with the operands swapped if `reverse`."
        body = "return post_op_on(op, 'tensor', tensor, reverse)"
        return Source(op, "tensor: Any, *, reverse: bool = False", doc, body)
    tensors = [each.name for each in DEFINITIONS[op].tensors[1:]]
    names = tensors + [each.name for each in operation.parameters]
    parameters = ", ".join([*[f"{name}: Any" for name in tensors], *map(_declared, operation.parameters)])
    body = f"post_op_on(op, {names[0]!r}, {names[0]})" if tensors else f"post_op(op, {', '.join(names)})"
    return Source(op, parameters, f"`stridewise.{op}({', '.join(['result', *names])})`.", f"return {body}")


def post_op_sources() -> list[Source]:
    return [_post_op_source(each) for op, each in OPERATIONS.items() if op in BINARY_OPERATIONS or op in DEFINITIONS]


@cache
def _code(text: str, module: str) -> CodeType:
    """Most element-wise functions have the same text, and compiling it for each would slow the import."""
    return compile(text, f"<{module}>", "exec")


def _compiled(source: Source, module: str, result: str, **names: Any) -> Callable[..., Any]:
    """Its body can use `names`."""
    scope: dict[str, Any] = vars(_typing) | names | {"__name__": module}
    exec(_code(f"def function({source.parameters}) -> {result}:\n    {source.body}", module), scope)
    function, name = scope["function"], source.name
    function.__name__, function.__qualname__, function.__doc__ = name, name, source.doc
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    return function


def _function(source: Source, meaning: Meaning) -> Callable[..., Any]:
    definition, fixed = meaning.definition, next(iter(meaning.fixed.values()), None)
    defaults = {f"default_{each.name}": each.default for each in definition.attributes}
    names = {"run": run, "run_pair": run_pair, "run_single": run_single, "Call": Call, "NO_POST_OPS": ()}
    names |= {"definition": definition, **defaults}
    module = "stridewise.backward" if definition.primitive.is_backward else "stridewise._functions"
    return _compiled(source, module, "np.ndarray", fixed=fixed, **names)


FUNCTIONS = {_function(source, meaning): meaning for source, meaning in function_sources()}
POST_OP_FUNCTIONS = {
    source.name: _compiled(
        source, "stridewise.post", "PostOp", op=source.name, post_op=post_ops.post_op, post_op_on=post_ops.post_op_on
    )
    for source in post_op_sources()
}


def functions_of(backward: bool) -> dict[str, Callable[..., Any]]:
    """Those of `stridewise.backward`, or of `stridewise` itself, by name."""
    return {f.__name__: f for f, meaning in FUNCTIONS.items() if meaning.definition.primitive.is_backward == backward}
