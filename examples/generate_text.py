"""Streams greedy text from a decoder's ONNX file, and prints how many tokens a second that took.

    pip install '.[onnx]' tokenizers   # in the checkout
    python examples/generate_text.py FOLDER/model.onnx "The ferry left the harbour"

The model takes and returns its cache, as Optimum exports it. That also writes the `tokenizer.json` beside it:

    pip install optimum-onnx
    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past FOLDER
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import stridewise as sw
from stridewise.onnx import InferenceSession

CACHE_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16"}
PAST, PRESENT = "past_key_values", "present"


def greedy_tokens(session: InferenceSession, prompt: list[int]) -> Iterator[int]:
    """Each step feeds the last token, and the cache that the step before returned."""
    inputs: dict[str, Any] = {each.name: each for each in session.get_inputs()}
    cache = {
        name: np.zeros([1, each.shape[1], 0, each.shape[3]], CACHE_TYPES[each.type])
        for name, each in inputs.items()
        if name.startswith(PAST)
    }
    outputs, new, length = ["logits", *[name.replace(PAST, PRESENT) for name in cache]], prompt, 0
    while True:
        positions, length = np.arange(length, length + len(new))[None], length + len(new)
        feed = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": positions,
        }
        logits, *presents = session.run(outputs, {name: x for name, x in feed.items() if name in inputs} | cache)
        cache, new = dict(zip(cache, presents)), [int(logits[0, -1].argmax())]
        yield new[0]


def end_tokens(folder: Path) -> list[int]:
    path = folder / "config.json"
    ends = json.loads(path.read_bytes()).get("eos_token_id") if path.exists() else None
    return [] if ends is None else np.ravel(ends).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("prompt", nargs="?", default="The ferry left the harbour an hour late, and")
    parser.add_argument("--tokenizer", type=Path, help="tokenizer.json; by default the one beside the model")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    args = parser.parse_args()
    vocabulary = args.tokenizer or args.model.with_name("tokenizer.json")
    if not vocabulary.is_file():
        parser.error(f"there is no {vocabulary}; name the model's tokenizer.json with --tokenizer")
    tokenizer = Tokenizer.from_file(str(vocabulary))
    prompt, ends = tokenizer.encode(args.prompt).ids, end_tokens(vocabulary.parent)
    if not prompt or args.tokens < 1:
        parser.error("the prompt must have a token, and --tokens must be at least 1")
    try:
        session = InferenceSession(args.model)
    except (sw.Error, OSError) as error:
        parser.error(str(error))
    if not any(each.name.startswith(PAST) for each in session.get_inputs()):
        parser.error(f"{args.model} has no {PAST} inputs; export it for text-generation-with-past")

    stream, clocks = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
    for token in prompt:
        print(stream.step(tokenizer, token) or "", end="")
    try:
        for token in itertools.islice(greedy_tokens(session, prompt), args.tokens):
            clocks.append(time.perf_counter())
            if token in ends:
                break
            print(stream.step(tokenizer, token) or "", end="", flush=True)
    except sw.Error as error:  # such as a token that the model does not have
        sys.exit(f"\n{error}")
    # The prompt and the first token after it each need a plan, and on a first run their kernels.
    report = f"the first {min(len(clocks) - 1, 2)} took {clocks[:3][-1] - clocks[0]:.1f} s"
    if len(clocks) > 3:
        report += f", and the rest came at {(len(clocks) - 3) / (clocks[-1] - clocks[2]):.1f} tokens a second"
    print(flush=True)
    print(f"\n{len(clocks) - 1} tokens: {report}", file=sys.stderr)


if __name__ == "__main__":
    main()
