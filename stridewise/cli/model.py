"""`stridewise run MODEL.onnx`: the outputs, the time of each node, and the partitions."""

import os
import time
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._schema.forms import at
from ..primitives import dtypes
from ..primitives.attributes import NATURAL, Json
from ..primitives.errors import ArgumentError, unknown
from ..primitives.memory import MemoryDesc
from ..verbose.reading import spelling
from . import files
from .console import PASSED, Console, counted
from .replay import median_seconds, random_values

_SHOWN_VALUES = 8
_TIMING_SECONDS = 0.2
_ELEMENT_TYPES = {"float": "float32", "double": "float64"}


def _given_inputs(specifications: Sequence[str], names: list[str], budget: files.Budget) -> dict[str, np.ndarray]:
    feeds: dict[str, np.ndarray] = {}
    for text in specifications:
        name, _, file = ("", "", text) if os.path.exists(text) or "=" not in text else text.partition("=")
        with at(f"--input {text}"):
            if Path(file).suffix.lower() == ".npz":
                if name:
                    raise ArgumentError(f"a .npz names its own arrays, so leave out '{name}='")
                if not (found := files.read_npz(Path(file), budget)):
                    raise ArgumentError("it holds no arrays")
            elif name or len(names) == 1:
                found = {name or names[0]: files.read_npy(Path(file), budget)}
            else:
                raise ArgumentError(f"say which input this is, as NAME={file}; choose from: {', '.join(names)}")
            for name in found:
                if name not in names or name in feeds:
                    raise ArgumentError(f"{name!r} is given twice" if name in feeds else unknown("input", name, names))
            feeds |= found
    return feeds


def _dynamic_dims(specifications: Sequence[str], inputs: Sequence[Any], feeds: dict[str, np.ndarray]) -> dict[Any, int]:
    """As the options say, or else as the given inputs have them."""
    sizes = {dim: 1 for each in inputs for dim in each.shape if isinstance(dim, str)}
    for each in inputs:
        if each.name in feeds:
            sizes |= {dim: size for dim, size in zip(each.shape, feeds[each.name].shape) if dim in sizes}
    for text in specifications:
        name, _, size = text.rpartition("=")
        with at(f"--dim {text}"):
            if name not in sizes:
                raise ArgumentError(unknown("dynamic dim", name, sizes) if sizes else "the model has no named dims")
            sizes[name] = NATURAL.parse(spelling.integer(size), name)
    return sizes


def _generated(
    described: Any, sizes: dict[Any, int], generator: np.random.Generator, budget: files.Budget
) -> np.ndarray:
    """Normal floats. Anything else is all ones, which is a valid token, mask and length."""
    word = described.type.removeprefix("tensor(").removesuffix(")")
    with at(f"the input {described.name!r}"):
        if _ELEMENT_TYPES.get(word, word) not in dtypes.NAMES:
            raise ArgumentError(f"values cannot be generated for a {described.type}; give them with --input")
        shape = [dim if isinstance(dim, int) and dim >= 0 else sizes.get(dim, 1) for dim in described.shape]
        desc = MemoryDesc(shape, _ELEMENT_TYPES.get(word, word))
        budget.spend(desc)
    return np.ones(shape, desc.dtype) if desc.dtype.kind in "biu" else random_values(generator, desc.shape, desc.dtype)


def _summary(name: str, value: Any) -> Json:
    if not isinstance(value, np.ndarray):
        return {"name": name, "dtype": type(value).__name__}
    summary = {"name": name, "dtype": value.dtype.name, "shape": value.shape}
    numbers = value.astype(dtypes.FLOAT32) if value.dtype.kind == "V" else value
    if value.size and numbers.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            summary |= {
                "min": float(numbers.min()),
                "mean": float(numbers.mean(dtype=float)),
                "max": float(numbers.max()),
            }
    return summary | {"first": numbers.flat[:_SHOWN_VALUES].tolist()}


def _show_tensors(console: Console, title: str, summaries: Sequence[Json]) -> None:
    def row(each: Json) -> list[Any]:
        first = " ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in each.get("first", ()))
        statistics = map(each.get, ("min", "mean", "max"))
        return [each["name"], each["dtype"], str(each.get("shape", "")), each.get("source"), *statistics, first]

    console.say(title)
    console.table(("name", "dtype", "shape", "source", "min", "mean", "max", "first values"), map(row, summaries))
    console.say("")


def _partitions(report: Any) -> list[Json]:
    def described(step: Any) -> Json:
        names = {"nodes": list(step.nodes), "op": step.op, "implementation": step.impl, "note": step.note}
        return names | {"milliseconds": step.seconds * 1e3}

    return [
        {"reason": each.reason, "note": each.note, "steps": [*map(described, each.steps)]} for each in report.partitions
    ]


def _names(nodes: Sequence[str]) -> str:
    return " ".join(nodes if len(nodes) <= 3 else [nodes[0], f"[{len(nodes) - 2} more]", nodes[-1]])


def _show_partitions(console: Console, partitions: Sequence[Json]) -> None:
    whole = sum(step["milliseconds"] for each in partitions for step in each["steps"]) or 1
    for number, partition in enumerate(partitions, 1):
        remarks = ", and ".join(filter(None, (partition["reason"], partition["note"])))
        console.say(f"Partition {number} of {len(partitions)}" + f": {remarks}" * bool(remarks))
        rows = [
            (
                step["milliseconds"],
                round(100 * step["milliseconds"] / whole, 1),
                step["op"],
                step["implementation"],
                _names(step["nodes"]) + f"  ({step['note']})" * bool(step["note"]),
            )
            for step in partition["steps"]
        ]
        console.table(("ms", "%", "op", "implementation", "nodes"), rows)
        console.say("")
    kinds: dict[tuple[str, str], list[float]] = {}
    for step in (step for each in partitions for step in each["steps"]):
        kinds.setdefault((step["op"], step["implementation"]), []).append(step["milliseconds"])
    totals = [(sum(each), round(100 * sum(each) / whole, 1), len(each), *kind) for kind, each in kinds.items()]
    console.say("By operation")
    console.table(("ms", "%", "steps", "op", "implementation"), sorted(totals, reverse=True))
    console.say("")


def _open(path: Path) -> Any:
    try:
        from ..onnx import InferenceSession
    except ImportError as error:
        raise ArgumentError(str(error)) from None
    return InferenceSession(str(path))


def run_model(path: Path, options: Namespace, console: Console) -> int:
    if options.output:
        with at("--output"):
            files.check_target(Path(options.output), ".npz")
    console.progress = f"loading {path}"
    with at(str(path)):
        session = _open(path)
    inputs, budget, generator = session.get_inputs(), files.Budget(), np.random.default_rng(options.seed)
    given = _given_inputs(options.input, [each.name for each in inputs], budget)
    sizes = _dynamic_dims(options.dim, inputs, given)
    feeds = {
        each.name: given[each.name] if each.name in given else _generated(each, sizes, generator, budget)
        for each in inputs
    }
    console.progress = "compiling and running"
    ones = [dim for dim, size in sizes.items() if size == 1 and len(given) < len(inputs)]
    with at(str(path) + f", with {' = '.join(ones)} = 1 (see --dim)" * bool(ones)):
        started = time.perf_counter()
        outputs = dict(zip([each.name for each in session.get_outputs()], session.run(None, feeds)))
        first = (time.perf_counter() - started) * 1e3
        console.progress = "timing"
        warm = median_seconds(lambda: session.run(None, feeds), _TIMING_SECONDS) * 1e3
        partitions = _partitions(session.profile(feeds))
    if options.output:
        for name, value in outputs.items():
            if not isinstance(value, np.ndarray) or value.dtype.hasobject:
                raise ArgumentError(f"--output: {name!r} is not a tensor of numbers, so it cannot be saved")
        files.write_all({Path(os.path.realpath(options.output)): partial(files.write_npz, outputs)})

    fed = [_summary(name, each) | {"source": "file" if name in given else "generated"} for name, each in feeds.items()]
    results = [_summary(*each) for each in outputs.items()]
    _show_partitions(console, partitions)
    _show_tensors(console, "Inputs", fed)
    _show_tensors(console, "Outputs", results)
    steps = counted(sum(len(each["steps"]) for each in partitions), "step")
    console.say(
        f"{steps} in {counted(len(partitions), 'partition')}: {warm:,.3f} ms, after a first run of {first:,.0f} ms"
    )
    times = {"milliseconds": warm, "first_milliseconds": first}
    console.document({"inputs": fed, "outputs": results, "partitions": partitions, **times})
    return PASSED
