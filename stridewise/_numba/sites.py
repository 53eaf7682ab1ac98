"""The Python side of compiled calls, which runs only for a problem that no small kernel and no route serves."""

import ctypes
from contextvars import Context
from functools import cache

import numpy as np

from .._guard import FORK_GUARD
from ..definitions.reorder import REORDER
from ..dispatch import eager
from ..dispatch.arguments import Call, read_call
from ..dispatch.executable import Executable
from ..dispatch.execution import ErrorsLogged, create, execute
from ..dispatch.settings import Settings, watchers
from ..jit.runtime.compiler import Code, load
from ..jit.schedule import WORD, Kernel
from ..primitives import memory
from ..primitives.memory import MemoryDesc
from . import failure
from .choice import settings_for, small_kernels
from .form import CallForm, TensorType, word_count
from .frame import MAX_HELPERS, Site
from .open_frame import OpenFrame
from .router import Route, Router
from .site_templates import SiteTemplates
from .table import Kept, Table

_TAKES_FRAME = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_sites: dict[str, "_Site"] = {}
"""One for each form that has been called. Like the callers' own code, they last as long as the process."""
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_sites))  # threads may be in compiled code while the interpreter ends


def connect(text: str) -> int:
    """The address of the site for a form, or 0 with an error left. Cached callers have this function's name."""
    try:
        with FORK_GUARD:
            if text not in _sites:
                _sites[text] = _Site(CallForm.parse(text))
            return _sites[text].address
    except BaseException as error:
        failure.leave(error)
        return 0


def _forget_settings() -> None:
    for site in _sites.values():
        site.forget_settings()


watchers.append(_forget_settings)
_table = cache(Table)


def _program(executable: Executable) -> np.ndarray | None:
    return executable.launcher.program if executable.launcher else None


class _Site:
    def __init__(self, form: CallForm) -> None:
        self._form, self._sample, self._table = form, form.sample(), _table()
        self._result = TensorType(self._sample[1].dtype.name, len(self._sample[1].shape))
        ranks = sum(tensor.rank for tensor in (self._result, *form.inputs))
        self._dims_words = 2 * ranks
        self._description_words = self._dims_words + sum(map(word_count, form.attributes))
        self._templates = SiteTemplates(form, self._table.publish)
        self._settings: Settings | None = None
        self._code: set[Code] = set()
        """All that it has ever pointed to, since a caller may be running any of it."""
        self._callback = _TAKES_FRAME(self._serve)
        router, allocates = self._address_of(Router()), form.out is None
        self._head = Site(
            entry=router,
            python=ctypes.cast(self._callback, ctypes.c_void_p).value,
            router=router,
            table=self._table.address,
            templates=0,
            inputs=len(form.inputs),
            allocates=allocates,
            key_start=2 * self._result.rank * WORD * allocates,
            attributes_start=self._dims_words * WORD,
            key_stop=self._description_words * WORD,
        )
        self._words = np.array([*self._head, *[0] * MAX_HELPERS], np.int64)
        self.address: int = self._words.ctypes.data

    def _address_of(self, kernel: Kernel) -> int:
        self._code.add(code := load(kernel))
        return code.address

    def _set(self, **fields: int) -> None:
        for name, word in fields.items():
            self._table.publish(self.address + WORD * Site._fields.index(name), word)

    def forget_settings(self) -> None:
        self._set(entry=self._head.router, templates=0)
        self._settings = None

    def _templates_for(self, settings: Settings) -> int:
        """A route also has the copy from its temporary, which is a reorder."""
        listed = [settings.candidates[primitive] for primitive in (self._sample[0].primitive, "reorder")]
        return self._templates.address_for((*listed, settings.threads)) if settings.quiet else 0

    def _adopt(self, settings: Settings) -> None:
        entry, *helpers = map(self._address_of, small_kernels(self._form, *self._sample, settings) or [Router()])
        self._words[len(Site._fields) :][: len(helpers)] = helpers
        self._set(templates=self._templates_for(settings), entry=entry)
        self._settings = settings

    def _serve(self, address: int) -> None:
        frame = OpenFrame(address, self._description_words)
        try:
            with FORK_GUARD:  # under which settings change
                settings, adopted = self._settings or settings_for(self._form), self._settings is None
                if adopted:
                    self._adopt(settings)
            if frame.head.unusual:
                self._run_plainly(frame)
            elif adopted:  # a small kernel may serve it after all
                frame.drop_result()
                return _TAKES_FRAME(int(self._words[Site._fields.index("entry")]))(address)
            else:
                self._run_and_remember(frame, settings)
            frame.finish()
        except BaseException as error:
            frame.drop_result()
            failure.leave(error)

    def _run_plainly(self, frame: OpenFrame) -> None:
        """Nearly always this raises, but a comparison takes any integer."""
        result = Context().run(eager.run, frame.call(self._form, self._result))
        if self._form.out is None:
            frame.new_result(MemoryDesc.of(result))[...] = result

    def _run_and_remember(self, frame: OpenFrame, settings: Settings) -> None:
        call = frame.call(self._form, self._result)
        with ErrorsLogged(call.definition.primitive.name, settings):
            signature, values = read_call(call, descriptors_allowed=False)
            executable = create(signature, settings, varying=None)
            out = frame.new_result(executable.result) if values.out is None else values.out
            execute(executable, values._replace(out=out), settings)
        if not settings.quiet or values.copied or memory.inexpressible(out):
            return
        programs = [_program(executable)]
        if executable.needs_temporary(values.operands, out) and programs[0] is not None:
            detour = executable.detour()
            copy, _ = read_call(Call(REORDER, (detour.result,), (None, None), (), out), descriptors_allowed=True)
            programs += _program(detour), _program(create(copy, settings))
        addresses = [program.ctypes.data for program in programs if program is not None]
        if len(addresses) == len(programs):  # and so none is the reference
            with FORK_GUARD:
                templates, description = self._templates_for(settings), frame.description
                route = np.array([*Route(self.address, templates, *addresses), *description], np.int64)
                self._table.add(frame.head.hash, Kept(route, programs))
                self._templates.add(templates, executable, description[self._dims_words :])
