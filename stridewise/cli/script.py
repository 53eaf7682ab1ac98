"""Runs the commands of a run file. Its files are written last, and only if it proves to be valid throughout."""

import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._functions import constant
from .._schema.forms import PlacedError, at, child
from .._schema.operators import OPERATORS, POST_OPS
from .._schema.run_file import RUN_FILE, VERSION
from ..dispatch.executable import allocate
from ..primitives import dtypes
from ..primitives.attributes import Json
from ..primitives.errors import ArgumentError, unknown
from ..primitives.memory import MemoryDesc, retyped
from ..primitives.quantized import Quantized
from . import files, resources
from .console import FAILED, PASSED, Console, counted
from .invocation import Invocation

MAX_PRINTED = 10_000
"""Elements. A larger resource is shown by its edges."""


def _check_name(what: str, name: str, names: Collection[str], path: str) -> None:
    if name not in names:
        raise PlacedError(f"{path}: {unknown(what, name, names) if names else f'no {what} is called {name!r}'}")


def _slots(operator: Json) -> dict[str, bool]:
    """The names of the tensors that a dispatch can bind, each with whether it is required."""
    slots = {each.name: not each.optional for each in OPERATORS[operator["op"]].tensors}
    fused = [entry[each.name] for entry in operator.get("post_ops", ()) for each in POST_OPS[entry["op"]].tensors]
    return slots | dict.fromkeys([*fused, "out"], True)


def _check_references(document: Json, folder: Path) -> None:
    operators, known = document.get("operators", {}), dict(document.get("resources", {}))
    for name, operator in operators.items():
        for slot in operator.get("tensors", ()):
            _check_name("tensor", slot, _slots(operator), path=child(child("$.operators", name) + ".tensors", slot))
    for index, command in enumerate(document["commands"]):
        path = f"$.commands[{index}]"
        for key in sorted({"resource", "with"} & command.keys()):
            _check_name("resource", command[key], known, path=f"{path}.{key}")
        if command["command"] == "compare" and ("with" in command) == ("values" in command):
            raise PlacedError(f"{path}: give either 'with', the name of a resource, or 'values'")
        if command["command"] == "write":
            with at(f"{path}.file"):
                _target(folder, command["file"])
        if command["command"] == "dispatch":
            _check_name("operator", command["operator"], operators, path=f"{path}.operator")
            operator, bindings = operators[command["operator"]], command["bindings"]
            slots = _slots(operator)
            for slot, resource in bindings.items():
                _check_name("tensor", slot, slots, path=child(f"{path}.bindings", slot))
                if slot != "out":
                    _check_name("resource", resource, known, path=child(f"{path}.bindings", slot))
            for slot, required in slots.items():
                if slot not in bindings and (required or slot in operator.get("tensors", ())):
                    raise PlacedError(f"{path}.bindings: the tensor {slot!r} is not bound")
            known.setdefault(bindings["out"], None)


def _target(folder: Path, name: str) -> Path:
    """Running someone's file must not overwrite what lies elsewhere."""
    if not name.isprintable():
        raise ArgumentError(f"{name!r} is not a file's name")
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise ArgumentError(f"{name!r} is outside the run file's folder, which is the only place that it may write to")
    files.check_target(path, ".npy")
    return path


class RunFileScript:
    def __init__(self, path: Path, mode: str | None, console: Console) -> None:
        self._folder, self._mode, self._console, self._budget = path.parent, mode, console, files.Budget()
        document = files.read_json(path)
        if (
            isinstance(document, dict) and "version" in document
        ):  # checked first: a wrong one would explain other errors
            VERSION.read(document["version"], "$.version")
        self._document = RUN_FILE.read(document, "$")
        _check_references(self._document, self._folder)
        entries = [
            (name, entry, child("$.resources", name)) for name, entry in self._document.get("resources", {}).items()
        ]
        for _, entry, place in entries:
            resources.reserve(entry, place, self._budget)
        console.progress = "making the resources"
        self._resources = {
            name: resources.create(entry, place, folder=self._folder, budget=self._budget)
            for name, entry, place in entries
        }
        self._declared = set(self._resources)
        self.writers: dict[Path, Callable[[IO[bytes]], None]] = {}

    def run(self) -> list[Json]:
        commands, results = self._document["commands"], []
        actions = {"dispatch": self._dispatch, "print": self._print, "compare": self._compare, "write": self._write}
        for index, command in enumerate(commands):
            self._console.progress = f"command {index + 1}/{len(commands)}: {command['command']}"
            with at(path := f"$.commands[{index}]"):
                results.append({"command": command["command"]} | actions[command["command"]](command, path))
        return results

    def _dispatch(self, command: Json, path: str) -> Json:
        name, bindings = command["operator"], command["bindings"]
        operator = self._document["operators"][name]
        mode, descriptors = self._mode or operator.get("mode", "alone"), operator.get("tensors", {})
        tensors = {}
        for slot, resource in bindings.items():
            if slot != "out":
                with at(child(f"{path}.bindings", slot)):
                    place = child(child("$.operators", name) + ".tensors", slot)
                    tensors[slot] = self._input(resource, descriptors.get(slot, {}), place)
        call, target = Invocation(operator, tensors), bindings["out"]
        with at(f"{path}.bindings.out"):
            out = self._declared_output(target, descriptors.get("out", {}))
        result = call.result(out)
        if out is None:
            with at(f"{path}.bindings.out"):
                out = self._new_output(descriptors.get("out", {}), result)
            call.result(out)
        implementation = call.run_as_graph(out) if mode == "graph" else call.run(out)
        if target not in self._declared:
            self._budget.release(self._resources[target].nbytes if target in self._resources else 0)
            self._resources[target] = np.asarray(out, order="C")
        self._console.say(f"dispatch {name}: {operator['op']} on {implementation}" + ", as a graph" * (mode == "graph"))
        return {"operator": name, "mode": mode, "implementation": implementation}

    def _input(self, name: str, descriptor: Json, path: str) -> Any:
        tensor: Any = resources.view(self._resources[name], descriptor, name)
        if scheme := descriptor.get("quantized"):
            types = {"scale": dtypes.FLOAT32, "zero_point": dtypes.INT32}
            parts = {
                key: resources.inline(scheme[key], types[key], f"{path}.quantized.{key}")
                for key in types
                if key in scheme
            }
            with at(f"{path}.quantized"):
                tensor = Quantized(tensor, **scheme | parts)
        return constant(tensor) if descriptor.get("constant") else tensor

    def _declared_output(self, name: str, descriptor: Json) -> np.ndarray | None:
        if descriptor.get("constant") or "quantized" in descriptor:
            raise ArgumentError("out can be neither constant nor quantized; see the attribute out_scale")
        if name not in self._declared and {"strides", "offset"} & descriptor.keys():
            raise ArgumentError(f"with strides or an offset, {name!r} must be declared among the resources")
        return resources.view(self._resources[name], descriptor, name) if name in self._declared else None

    def _new_output(self, descriptor: Json, result: MemoryDesc) -> np.ndarray:
        desc = resources.described(descriptor, result.shape, result.dtype)
        self._budget.spend(desc)
        return allocate(retyped(result, desc.dtype) if desc.shape == result.shape else desc)

    def _print(self, command: Json, path: str) -> Json:
        name = command["resource"]
        array = self._resources[name]
        shown = array.astype(dtypes.FLOAT32) if array.dtype.kind == "V" else array
        if array.size > MAX_PRINTED:  # NumPy would show the edges of each dim, which at a high rank is everything
            shown = shown.reshape(-1, shown.shape[-1])
        text = np.array2string(shown, max_line_width=120, threshold=MAX_PRINTED, separator=", ")
        self._console.say(f"{name}: {array.dtype} {array.shape}", *text.splitlines())
        values = shown.tolist() if 0 < array.size <= MAX_PRINTED else None if array.size else []
        return {"resource": name, "dtype": array.dtype.name, "shape": array.shape, "values": values}

    def _compare(self, command: Json, path: str) -> Json:
        name = command["resource"]
        got = self._resources[name]
        if "with" in command:
            expected = self._resources[command["with"]]
        else:
            expected = resources.inline(command["values"], got.dtype, f"{path}.values")
            if expected.ndim == 0 or expected.shape == (got.size,):
                expected = np.broadcast_to(expected, (got.size,)).reshape(got.shape)
        difference = resources.difference(got, expected, rtol=command.get("rtol"), atol=command.get("atol"))
        self._console.say(f"compare {name}: " + (f"FAILED: {difference}" if difference else "passed"))
        return {"resource": name, "passed": difference is None, "difference": difference}

    def _write(self, command: Json, path: str) -> Json:
        array, target = self._resources[command["resource"]], _target(self._folder, command["file"])
        self._budget.spend(MemoryDesc.of(array))
        self.writers[target] = partial(files.write_npy, array.copy())
        return {"resource": command["resource"], "file": str(target)}


def run_script(path: Path, mode: str | None, console: Console) -> int:
    try:
        script = RunFileScript(path, mode, console)
        results = script.run()
    except ArgumentError as error:
        raise ArgumentError(f"{path}: {error}") from None
    files.write_all(script.writers)
    outcomes = [each["passed"] for each in results if "passed" in each]
    console.say(*[f"wrote {target}" for target in script.writers])
    console.say(*[f"{counted(len(outcomes), 'comparison')}, {outcomes.count(False)} failed"] * bool(outcomes))
    console.document({"failed": outcomes.count(False), "commands": results})
    return PASSED if all(outcomes) else FAILED
