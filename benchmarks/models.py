"""Times ONNX models beside ONNX Runtime and OpenVINO, where those are installed. Needs Linux.

    python -m benchmarks.models MODEL.onnx ...

Each model's inputs are read from the .npz file of the same name. Every measurement is a process of its own, so that no
runtime's idle threads disturb another's, and the rounds alternate between the runtimes.
"""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

RUNTIMES = "stridewise", "onnxruntime", "openvino"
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


def _row(model: Path, runtimes: list[str], threads: int, rounds: int) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STRIDEWISE_CACHE_DIR"] = cache
        cold = in_new_process(_measure, "stridewise", model, threads)
        measured = list(
            zip(*[[in_new_process(_measure, each, model, threads) for each in runtimes] for _ in range(rounds)])
        )
    seconds = [min(each.seconds for each in own) for own in measured]
    cells = [model.stem, *[f"{each * 1e3:.1f}" for each in seconds]]
    if runtimes[1:]:
        peer = measured[1][0].result
        cells += [
            f"{min(seconds[1:]) / seconds[0]:.2f}",
            f"{np.abs(cold.result - peer).max() / np.abs(peer).max():.0e}",
        ]
    cells.append(f"{cold.first_seconds:.1f}, {min(each.first_seconds for each in measured[0]):.1f}")
    return [*cells, ", ".join(f"{each.megabytes:.0f}" for each in (cold, *[own[0] for own in measured]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtimes = [name for name in RUNTIMES if importlib.util.find_spec(name)]
    heads = ["model", *[f"{name}, ms" for name in runtimes], *["ratio", "difference"] * bool(runtimes[1:])]
    heads += ["first result, s: cold, warm", f"peak MB: cold, warm{''.join(', ' + name for name in runtimes[1:])}"]
    print(f"| {' | '.join(heads)} |\n|{' --- |' * len(heads)}")
    for model in args.models:
        print(f"| {' | '.join(_row(model, runtimes, args.threads, args.rounds))} |", flush=True)


if __name__ == "__main__":
    main()
