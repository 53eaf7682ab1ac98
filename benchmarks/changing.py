"""Times an ONNX model on inputs whose shapes change, beside ONNX Runtime and OpenVINO where those are installed.

    python -m benchmarks.changing minilm.onnx --vary 0=1:12 1=8:64   # the axes of minilm.npz's arrays, and their ranges
    python -m benchmarks.changing smollm2.onnx --decode 32 48        # a prompt's tokens, and how many follow it
    python -m benchmarks.changing smollm2_int4.onnx --decode 32 48 --bound   # with GroupQueryAttention, in place

Each round is a new process that opens the model twice. The first session also pays for whatever the runtime keeps for
a whole process. Opening, the first result and, when decoding, the first token after the prompt are not timed.
"""

import argparse
import importlib.util
import itertools
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .models import RUNTIMES, Feed, Run, in_new_process, open_model

Job = Callable[[Run], tuple[float, np.ndarray]]
"""Gives the mean seconds of a call, and results to compare."""


def stream(model: Path, ranges: dict[int, list[int]], count: int, run: Run) -> tuple[float, np.ndarray]:
    """The sample is cut or repeated to random sizes. Rows of a batch but the first are padded to random lengths."""
    sample, random, feeds = dict(np.load(model.with_suffix(".npz"))), np.random.default_rng(0), list[Feed]()
    for _ in range(count):
        feed = sample
        for axis, (low, high) in ranges.items():
            kept = np.arange(random.integers(low, high, endpoint=True))
            feed = {name: array.take(kept, axis, mode="wrap") for name, array in feed.items()}
        for row in feed.get("attention_mask", [])[1:]:
            row[random.integers(1, len(row) + 1) :] = 0
        feeds.append(feed)
    run(sample)
    started = time.perf_counter()
    results = [run(feed)[0] for feed in feeds]
    return (time.perf_counter() - started) / count, np.concatenate([each.ravel() for each in results])


def decode(inputs: dict[str, list[int]], prompt: int, count: int, run: Run) -> tuple[float, np.ndarray]:
    """The tokens are fixed, so that every runtime does the same work."""
    tokens, clocks = np.random.default_rng(0).integers(100, 5000, (1, prompt + count)), []
    cache = {name: np.zeros((1, x[1], 0, x[3]), np.float32) for name, x in inputs.items() if name.startswith("past")}
    for start, stop in itertools.pairwise([0, *range(prompt, prompt + count + 1)]):
        feed = {"input_ids": tokens[:, start:stop], "attention_mask": np.ones((1, stop), np.int64), **cache}
        feed["position_ids"] = np.arange(start, stop)[None]
        logits, *presents = run({name: feed[name] for name in inputs})
        cache = dict(zip(cache, presents, strict=True))
        clocks.append(time.perf_counter())
    return (clocks[-1] - clocks[1]) / (count - 1), logits


def decode_in_place(
    inputs: dict[str, list[int]], prompt: int, count: int, runtime: str, model: Path, threads: int
) -> tuple[float, np.ndarray]:
    """As `decode`, but one array is bound as both the past and the present of each cache."""
    library = importlib.import_module({"stridewise": "stridewise.onnx"}.get(runtime, runtime))
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    session = library.InferenceSession(model, options)
    binding, (logits, *presents) = session.io_binding(), [each.name for each in session.get_outputs()]
    binding.bind_output(logits)
    for past, present in zip([name for name in inputs if name.startswith("past")], presents, strict=True):
        _, heads, _, width = inputs[past]
        cache = library.OrtValue.ortvalue_from_numpy(np.zeros((1, heads, prompt + count, width), np.float32))
        binding.bind_ortvalue_input(past, cache)
        binding.bind_ortvalue_output(present, cache)

    def run(feed: Feed) -> list[np.ndarray]:
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(logits)  # ONNX Runtime would keep the shape of the last result
        session.run_with_iobinding(binding)
        return [binding.get_outputs()[0].numpy()]

    return decode({name: x for name, x in inputs.items() if not name.startswith("past")}, prompt, count, run)


def _in_session(job: Job, runtime: str, model: Path, threads: int) -> tuple[float, np.ndarray]:
    return job(open_model(runtime, model, threads))


def _two_sessions(measure: Callable[..., tuple[float, np.ndarray]], *arguments: Any) -> tuple[float, float, np.ndarray]:
    (first, _), (second, result) = (measure(*arguments) for _ in range(2))
    return first, second, result


def declared_inputs(model: Path, head: int = 0) -> dict[str, list[int]]:
    """`head` stands for each dim that has no fixed size. Of those, only a cache's last is ever read."""
    import onnx

    inputs = onnx.load(model, load_external_data=False).graph.input
    return {each.name: [dim.dim_value or head for dim in each.type.tensor_type.shape.dim] for each in inputs}


def _range(text: str) -> tuple[int, list[int]]:
    axis, low, high = map(int, text.replace("=", ":").split(":"))
    return axis, [low, high]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    work = parser.add_mutually_exclusive_group(required=True)
    work.add_argument("--vary", nargs="+", type=_range, metavar="AXIS=LOW:HIGH")
    work.add_argument("--decode", nargs=2, type=int, metavar=("PROMPT", "TOKENS"))
    parser.add_argument("--bound", action="store_true", help="with --decode: update the caches in place")
    parser.add_argument("--head", type=int, default=64, help="the size of a head, if the model does not declare it")
    parser.add_argument("--count", type=int, default=40, help="of inputs, with --vary")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["STRIDEWISE_MODEL_CACHE"] = "off"  # or the plans of an earlier round would make new shapes look free
    job: Job = partial(stream, args.model, dict(args.vary or ()), args.count)
    if args.decode:
        job = partial(decode, declared_inputs(args.model, args.head), args.decode[0], args.decode[1])
    runtimes = [name for name in RUNTIMES if importlib.util.find_spec(name)]
    measure = partial(_in_session, job)
    if args.bound:
        if not args.decode:
            parser.error("--bound needs --decode")
        measure = partial(decode_in_place, declared_inputs(args.model, args.head), *args.decode)
        runtimes = [name for name in runtimes if name != "openvino"]  # which has no IOBinding
    rounds = [
        [in_new_process(_two_sessions, measure, name, args.model, args.threads) for name in runtimes]
        for _ in range(args.rounds)
    ]
    print(f"{'ms a call':14}{'first session':>15}{'second':>10}{'difference':>12}")
    for name, own in zip(runtimes, zip(*rounds)):
        (first, second), ours = (min(each[which] for each in own) for which in (0, 1)), rounds[0][0][2]
        difference = np.abs(own[0][2] - ours).max() / np.abs(ours).max()
        print(f"{name:14}{first * 1e3:15.2f}{second * 1e3:10.2f}{difference:12.0e}")


if __name__ == "__main__":
    main()
