"""Times ONNX models beside ONNX Runtime and OpenVINO, where those are installed. Needs Linux.

    python -m benchmarks.models MODEL.onnx ...

Each model's inputs are read from the .npz file of the same name. Every measurement is a process of its own, so that no
runtime's idle threads disturb another's, and the rounds alternate between the runtimes.

The second table has the time from before the import to the first result, and the peak of resident memory. That counts
the pages of mapped files and libraries too. Ours is given with both caches empty (cold), with the kernels on disk but
the model cache off (uncached), and with both filled (warm).
"""

import argparse
import importlib.util
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

RUNTIMES = "stridewise", "onnxruntime", "openvino"
_INFINITE = r"\binf\b"
STARTS = "cold", "uncached", "warm"
Feed = dict[str, np.ndarray]
Run = Callable[[Feed], Sequence[np.ndarray]]
T = TypeVar("T")


class Measurement(NamedTuple):
    first_seconds: float
    """From before the runtime's import to the first result."""
    seconds: float
    megabytes: float
    result: np.ndarray


def open_model(runtime: str, model: Path, threads: int, only_feed: Feed | None = None) -> Run:
    """OpenVINO gets static shapes if there is only one feed."""
    if runtime == "openvino":
        import openvino

        core = openvino.Core()
        network = core.read_model(model)
        if only_feed:
            network.reshape({name: list(array.shape) for name, array in only_feed.items()})
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(network, "CPU", hints).create_infer_request()
        return lambda feed: request.infer(feed, share_inputs=True).to_tuple()
    package: Any = importlib.import_module("stridewise.onnx" if runtime == "stridewise" else runtime)
    options = package.SessionOptions()
    options.intra_op_num_threads = threads
    session = package.InferenceSession(str(model), options)
    return partial(session.run, None)


def _measure(runtime: str, model: Path, threads: int) -> Measurement:
    feed, started = dict(np.load(model.with_suffix(".npz"))), time.perf_counter()
    run = open_model(runtime, model, threads, feed)
    result, first, times = run(feed)[0], time.perf_counter() - started, list[float]()
    while len(times) < 3 or sum(times) < 1:
        started = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - started)
    # The peak that getrusage gives starts from the parent's.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return Measurement(first, statistics.median(times), peak, result)


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure_all(model: Path, peers: list[str], threads: int, rounds: int) -> dict[str, list[Measurement]]:
    """By the names in `STARTS`, and the peers'."""

    def measured(start: str) -> Measurement:
        os.environ["STRIDEWISE_MODEL_CACHE"] = "off" if start == "uncached" else "on"
        if start not in peers:
            return in_new_process(_measure, "stridewise", model, threads)
        try:
            return in_new_process(_measure, start, model, threads)
        except RuntimeError as error:  # such as OpenVINO's for an operator that it lacks
            print(f"{start} fails on {model.name}: {str(error).splitlines()[0]}", file=sys.stderr)
            return Measurement(math.inf, math.inf, math.inf, np.array(math.nan))

    found = defaultdict[str, list[Measurement]](list)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STRIDEWISE_CACHE_DIR"] = cache
        for start in ["cold", "uncached", *["warm", *peers] * rounds]:
            found[start].append(measured(start))
    return found


def _speed_row(found: dict[str, list[Measurement]], peers: list[str]) -> list[str]:
    seconds = [min(each.seconds for each in found[name]) for name in ("warm", *peers)]
    cells = [f"{each * 1e3:.1f}" for each in seconds]
    if peers:
        ours, theirs = found["warm"][0].result, found[peers[0]][0].result
        cells += f"{min(seconds[1:]) / seconds[0]:.2f}", f"{np.abs(ours - theirs).max() / np.abs(theirs).max():.0e}"
    return cells


def _start_row(found: dict[str, list[Measurement]], peers: list[str]) -> list[str]:
    first = {name: min(each.first_seconds for each in own) for name, own in found.items()}
    peak = {name: max(each.megabytes for each in own) for name, own in found.items()}
    cells = []
    for figures, digits in ((first, 2), (peak, 0)):
        cells += [", ".join(f"{figures[name]:.{digits}f}" for name in names) for names in (STARTS, peers) if names]
        cells += [f"{figures['warm'] / figures[name]:.2f}" for name in peers[:1]]
    return cells


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join([re.sub(_INFINITE, 'fails', each) for each in cells])} |"


def _head(titles: Sequence[str]) -> str:
    return f"{_line(['model', *titles])}\n{_line(['---'] * (len(titles) + 1))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    peers = [name for name in RUNTIMES[1:] if importlib.util.find_spec(name)]
    print(_head([*[f"{name}, ms" for name in ("stridewise", *peers)], *["ratio", "difference"] * bool(peers)]))
    beside, ours = [", ".join(peers), f"warm over {peers[0]}"] if peers else [], ", ".join(STARTS)
    starts = [_head([f"first result, s: {ours}", *beside, f"peak MB: {ours}", *beside])]
    for model in args.models:
        found = _measure_all(model, peers, args.threads, args.rounds)
        print(_line([model.stem, *_speed_row(found, peers)]), flush=True)
        starts.append(_line([model.stem, *_start_row(found, peers)]))
    print("", *starts, sep="\n")


if __name__ == "__main__":
    main()
