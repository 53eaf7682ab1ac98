"""Users' own implementations: how they are listed, which calls they get, and with what keywords."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from ..primitives.attributes import unparsed
from ..primitives.definition import DEFINITIONS, STORAGE, Definition, Keywords, public_definitions
from ..primitives.errors import ArgumentError, ArgumentTypeError, unknown
from ..primitives.formulate import Signature
from ..primitives.memory import MemoryDesc
from ..primitives.primitive import PRIMITIVES
from ..primitives.problem import Problem
from ..primitives.tensors import view_of
from . import settings
from .finishing import Finisher
from .implementation import Implementation, Runner
from .patterns import OUR_OWNERS

_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]*(:[a-z0-9_.-]+)+")
"""No commas, spaces or wildcards, so that it is one field of the log and a pattern that matches only itself."""


class Target(NamedTuple):
    """The calls that a name given to `register` stands for."""

    name: str
    primitive: str
    definition: Definition | None
    """None for all of the primitive's functions, which are then told apart by the keyword `op`."""


def _targets() -> dict[str, Target]:
    targets = {name: Target(name, name, None) for name, each in PRIMITIVES.items() if each.public}
    for definition in public_definitions():
        for name in (definition.name, *definition.shorthands):
            targets[name] = Target(name, definition.primitive.name, definition)
    return targets


def _keyword_names(target: Target) -> set[str]:
    """All that `_keywords` can give."""
    if (own := target.definition) is None:
        served = [each for each in DEFINITIONS.values() if each.primitive.name == target.primitive]
        return {"op"}.union(*[_keyword_names(Target(each.name, target.primitive, each)) for each in served])
    free = own.attributes[1:] if target.name in own.shorthands else own.attributes
    return {each.name for each in own.tensors} | {each.name for each in free}


def _keywords(target: Target, signature: Signature, tensors: Sequence[Any]) -> Keywords | str:
    """The call in the words of the target's function, or why that is another function's call."""
    called, wanted, given = signature.definition, target.definition, iter(tensors)
    keywords = {each.name: next(given) if present else None for each, present in zip(called.tensors, signature.present)}
    for each, value in zip(called.attributes, signature.attributes):
        if value in getattr(each.type, "private", ()):
            return f"{each.name} {value!r} is the library's own"
        keywords[each.name] = each.default if each in STORAGE else unparsed(each, value)  # we do the storing
    if wanted is None and not called.public:  # a form for graphs, whose keywords may mean something else
        for public in [each for each in public_definitions() if called.name in each.restates]:
            restated = public.restates[called.name](**keywords)
            return restated if isinstance(restated, str) else {"op": public.name} | restated
    if wanted is None:
        return {"op": called.name} | keywords
    if wanted is not called:
        restate = wanted.restates.get(called.name)
        return restate(**keywords) if restate else f"it is for {target.name}, not {called.name}"
    if target.name in wanted.shorthands and (op := keywords.pop(wanted.attributes[0].name)) != target.name:
        return f"it is for {target.name}, not {op}"
    return keywords


class UsersFunction:
    """Calls a function with those of the keywords that it has parameters for."""

    def __init__(self, function: Callable[..., Any], argument: str, known: set[str]) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"{argument} must be a function, not {function!r}")
        self._function = function
        try:
            parameters = list(inspect.signature(getattr(function, "py_func", function)).parameters.values())
        except ValueError:
            raise ArgumentTypeError(f"{argument} has no signature to read; wrap it in a Python function") from None
        named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        self.required = {each.name for each in named if each.default is each.empty}
        for each in parameters:
            unfilled = each.kind is each.POSITIONAL_ONLY and each.default is each.empty
            if unfilled or (each.name in self.required and each.name not in known):
                raise ArgumentTypeError(
                    f"{argument} needs {each.name!r}{' by position' * unfilled}, "
                    f"but it is called with these keywords: {', '.join(sorted(known))}"
                )
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.names = known if takes_any else {each.name for each in named}

    def __call__(self, keywords: Keywords) -> Any:
        return self._function(**{name: value for name, value in keywords.items() if name in self.names})


@dataclass(frozen=True, eq=False)
class UsersImplementation(Implementation):
    _: KW_ONLY
    target: Target
    run: UsersFunction
    reason: UsersFunction | None

    @property
    def is_registered(self) -> bool:
        return True

    def decline_call(self, signature: Signature, problem: Problem) -> str | None:
        descs = [each.used_as(desc.dtype) for each, desc in zip(signature.operands, problem.inputs)]
        keywords = _keywords(self.target, signature, descs)
        if isinstance(keywords, str):
            return keywords
        if signature.schemes:
            return "quantized operands"
        if signature.post_ops and _converts(signature, problem):
            return "its conversion would come before the post-ops"
        if self.reason and (lacking := self.reason.required - keywords.keys()):
            return f"this call has no {min(lacking)}, which decline needs"
        with settings.without(self, problem.primitive):
            reason = self.reason(keywords) if self.reason else None
        if reason is not None and not (isinstance(reason, str) and reason.strip()):
            raise ArgumentTypeError(f"{self.name}: decline must return a reason or None, not {reason!r}")
        if lacking := self.run.required - keywords.keys():
            return reason or f"this call has no {min(lacking)}, which run needs"
        return reason or self._unheard(keywords, self.target.definition or signature.definition)

    def _unheard(self, keywords: Keywords, definition: Definition) -> str | None:
        """Why `run` would be wrong for want of a parameter. `decline` has judged an attribute that it requires."""
        defaults = {each.name: each.default for each in definition.attributes}
        tensors = [each.name for each in definition.tensors]
        for name, value in keywords.items():
            judged = self.reason and name in self.reason.required and name not in tensors
            if name not in self.run.names and not judged and not _is_default(value, defaults.get(name)):
                return f"run takes no {name}"
        return None

    def runner(self, signature: Signature, problem: Problem, result: MemoryDesc, threads: int) -> Runner:
        finish = Finisher(signature, problem, result, threads)
        is_complex = (result.dtype if _converts(signature, problem) else problem.accumulator).kind == "c"

        def run(arrays: Sequence[np.ndarray], out: np.ndarray) -> None:
            keywords = _keywords(self.target, signature, arrays)
            assert not isinstance(keywords, str)
            with settings.without(self, problem.primitive):
                returned = self.run(keywords)
            if returned is None:
                raise ArgumentTypeError(f"{self.name} returned None; run must return the result")
            value = view_of(returned, f"the result of {self.name}")
            if value.shape != result.shape:
                raise ArgumentError(f"{self.name} returned shape {value.shape}, but the result's is {result.shape}")
            if value.dtype.kind == "c" and not is_complex:
                raise ArgumentTypeError(f"{self.name} returned {value.dtype}, but the result is real")
            finish(value, arrays[problem.own_inputs :], out)

        return run


def _converts(signature: Signature, problem: Problem) -> bool:
    """Whether `run` is asked for the stored type, as by reorder's `dtype`. `out_dtype` is applied by the library."""
    return problem.saturate and not signature.definition.takes_quantized


def _is_default(value: Any, default: Any) -> bool:
    """A stride of (1, 1) is the default of 1."""
    if isinstance(value, tuple) and value:
        return all(_is_default(each, default) for each in value)
    return value is None if default is None else value == default


class Registration:
    """A user's implementation in its list. It can also be used in a `with` statement, which removes it at the end."""

    def __init__(self, primitive: str, name: str, run: Callable[..., Any], decline: Callable[..., Any] | None) -> None:
        targets = _targets()
        if not isinstance(primitive, str) or (target := targets.get(primitive.strip().lower())) is None:
            raise ArgumentError(unknown("primitive", primitive, targets))
        if not isinstance(name, str) or not _NAME.fullmatch(name) or name.partition(":")[0] in OUR_OWNERS:
            raise ArgumentError(
                f'name must be like "mine:blas": words of lower-case letters, digits and "_.-", joined by colons, '
                f"and not starting with {' or '.join(OUR_OWNERS)}; not {name!r}"
            )
        known = _keyword_names(target)
        reason = None if decline is None else UsersFunction(decline, "decline", known)
        own = UsersImplementation(name, target=target, run=UsersFunction(run, "run", known), reason=reason)
        self._entry = entry = target.primitive, own

        def added(registry: settings.Registry) -> settings.Registry:
            if any(each.name == name for each in settings.list_of(target.primitive, registry)):
                raise ArgumentError(f"{target.primitive} has a {name} already; remove that first")
            return entry, *registry

        settings.change_registry(added)

    def remove(self) -> None:
        """Takes it out of its list, if it is still there. Primitives that were prepared on it keep it."""
        settings.change_registry(lambda registry: tuple([each for each in registry if each is not self._entry]))

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<registered {self._entry[1].name} for {self._entry[1].target.name}>"
