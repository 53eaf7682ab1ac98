"""Tells Numba the functions' types. Whatever ranks and dtypes can show to be wrong is refused here."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numba.np.numpy_support import as_dtype

from .._functions.making import FUNCTIONS
from ..primitives.attributes import Attribute, Nullable
from ..primitives.definition import STORAGE, Definition
from ..primitives.dtypes import FLOAT16
from ..primitives.errors import Error
from .form import DEFINITIONS, CallForm, Pattern, TensorType
from .lowering import lower_call

_WEAK = types.int64, types.uint64, types.float64, types.complex128
"""What Numba makes of Python's numbers."""
_LEFT_OUT = {"post_ops", *[attribute.name for attribute in STORAGE]}


def _tensor(name: str, type_: Any) -> TensorType:
    is_array = isinstance(type_, types.Array)
    element = type_.dtype if is_array else types.unliteral(type_)
    if not isinstance(element, types.Number | types.Boolean):
        raise TypingError(f"{name} must be an array of numbers or a number, not {type_}")
    return TensorType(as_dtype(element).name, type_.ndim if is_array else 0, not is_array and element in _WEAK)


def _pattern(attribute: Attribute, type_: Any) -> Pattern:
    name, kind = attribute.name, attribute.type.name
    if isinstance(type_, types.StringLiteral | types.BooleanLiteral):
        return "constant", type_.literal_value
    if kind == "choice":
        raise TypingError(f"{name} must be a constant string, not {type_}")
    if name == "keepdims":
        if not isinstance(type_, types.IntegerLiteral):
            raise TypingError(f"keepdims must be a constant, since the result's rank depends on it, not {type_}")
        return "constant", type_.literal_value
    if isinstance(type_, types.Integer | types.Boolean):
        return ("unsigned",) if type_ == types.uint64 else ("integer",)
    if kind in ("scalar", "float"):
        if not isinstance(type_, types.Float | types.Complex):
            raise TypingError(f"{name} must be a number, not {type_}")
        return ("real",) if isinstance(type_, types.Float) else ("complex",)
    if isinstance(type_, types.BaseTuple):
        return "tuple", *[_pattern(attribute, entry) for entry in type_]
    if isinstance(type_, types.List) and kind in ("per_dim", "padding"):
        return "list", _pattern(attribute, type_.dtype)
    if isinstance(type_, types.UnicodeType) and kind == "padding":
        return ("padding",)
    wanted = {"axes": "an integer or a tuple of them", "axis": "an integer", "boolean": "True or False"}
    raise TypingError(f"{name} must be {wanted.get(kind, 'made of integers')}, not {type_}")


def _form(definition: Definition, fixed: dict[str, Any], given: dict[str, Any]) -> CallForm:
    """`given` has the type of each argument that is not None."""

    def pattern(attribute: Attribute) -> Pattern:
        name = attribute.name
        return _pattern(attribute, given[name]) if name in given else ("constant", fixed.get(name, attribute.default))

    names = [tensor.name for tensor in definition.tensors if tensor.name in given or not tensor.optional]
    inputs = tuple([_tensor(name, given.get(name, types.none)) for name in names])
    out = given.get("out")
    if out is not None and not (isinstance(out, types.Array) and out.mutable):
        raise TypingError(f"out must be an array that can be written, not {out}")
    if isinstance(axes := given.get("axis"), types.BaseTuple) and len(axes) > inputs[0].rank:
        raise TypingError(f"axis has {len(axes)} entries, but x has rank {inputs[0].rank}")
    attributes = tuple(map(pattern, definition.attributes))
    return CallForm(definition.name, inputs, attributes, None if out is None else _tensor("out", out))


def _result_type(form: CallForm, given: dict[str, Any]) -> Any:
    try:
        problem, result = form.sample()
    except Error as error:
        raise TypingError(re.sub(r"shape \(([1, ]*)\)", lambda m: f"rank {m[1].count('1')}", str(error))) from None
    if FLOAT16 in [each.dtype for each in (result, *problem.inputs)]:
        raise TypingError("as in NumPy, bools and bytes give float16 here, which Numba lacks; convert them first")
    if form.out:
        return given["out"]
    rank = len(result.shape)
    # The inputs whose order in memory a new result may take.
    models = [given[name] for name in {"binary": "ab", "matmul": "", "gemm": ""}.get(form.function, "x")]
    in_c_order = rank < 2 or all(each.layout == "C" for each in models if getattr(each, "ndim", 0) >= rank)
    return types.Array(numba.from_dtype(result.dtype), rank, "C" if in_c_order else "A")


def _declare(function: Callable[..., Any], definition: Definition, fixed: dict[str, Any]) -> None:
    public = inspect.signature(function)
    names = [name for name in public.parameters if name not in _LEFT_OUT]
    # Numba puts a call's arguments in this order, with None for those left out.
    folded = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names]
    )

    def present(argument_types: Any) -> dict[str, Any]:
        return {name: type_ for name, type_ in zip(names, argument_types) if type_ != types.none}

    @infer_global(function)
    class Typing(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            try:
                bound = public.bind(*args, **kws).arguments
            except TypeError as error:
                raise TypingError(str(error)) from None
            if refused := sorted(_LEFT_OUT & bound.keys()):
                raise TypingError(f"compiled code cannot pass {' or '.join(refused)}")
            for attribute in definition.attributes:
                if bound.get(attribute.name) == types.none and not isinstance(attribute.type, Nullable):
                    raise TypingError(f"{attribute.name} cannot be None")
            folded_types = [bound.get(name, types.none) for name in names]
            folded_types = [each.type if isinstance(each, types.Optional) else each for each in folded_types]
            given = present(folded_types)
            return _result_type(_form(definition, fixed, given), given)(*folded_types).replace(pysig=folded)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = present(signature.args)
        arguments = {name: (given[name], value) for name, value in zip(names, values) if name in given}
        return lower_call(context, builder, _form(definition, fixed, given), arguments, signature.return_type)


for _function, (_definition, _fixed) in FUNCTIONS.items():
    if _definition in DEFINITIONS.values():
        _declare(_function, _definition, _fixed)
