"""Times models from `transformers` under `torch.compile`, and compares outputs and gradients with eager PyTorch's.

    python -m benchmarks.pytorch [NAME ...] [--peers eager inductor] [--modes inference training]

The models have their usual sizes and random weights, so nothing is downloaded. Dropout is off. Inductor needs a C++
compiler, and freezes the weights for inference. Each contender runs in a process of its own, with empty caches.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

import stridewise.torch

from .models import in_new_process
from .worker import median_seconds

_MODELS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "resnet50": ("ResNetForImageClassification", "ResNetConfig", {}),
    "mobilenetv2": ("MobileNetV2ForImageClassification", "MobileNetV2Config", {"initializer_range": 0.2}),
    "bert": ("BertForSequenceClassification", "BertConfig", {}),
    "gpt2": ("GPT2LMHeadModel", "GPT2Config", {"use_cache": False}),
    "vit": ("ViTForImageClassification", "ViTConfig", {}),
    "whisper": ("WhisperForConditionalGeneration", "WhisperConfig", {"use_cache": False}),
}
_MODES = "inference", "training"
_SECONDS, _TOLERANCE = 1.5, 1e-3


class Measurement(NamedTuple):
    seconds: float
    first_call: float
    difference: float
    """From eager PyTorch's outputs or gradients: the norm of the difference over theirs."""
    in_pytorch: float = 0
    """The share of the steps' time."""
    left: tuple[str, ...] = ()


def _model(name: str, training: bool) -> tuple[Any, dict[str, Any]]:
    """And its inputs: one image, 128 tokens or 30 s of sound. Training takes four small images, or two texts."""
    import transformers

    torch.manual_seed(0)
    kind, configuration, options = _MODELS[name]
    config = getattr(transformers, configuration)(**options)
    for key, value in config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(config, key, 0.0)
    tokens, images = torch.randint(1000, (1 + training, 128)), 4 if training and name != "vit" else 1
    inputs = {
        "bert": {"input_ids": tokens, "attention_mask": (torch.arange(128) < 120).long().repeat(len(tokens), 1)},
        "gpt2": {"input_ids": tokens},
        "whisper": {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens[:1, :32]},
    }.get(name, {"pixel_values": torch.randn(images, 3, 224, 224)})
    model = getattr(transformers, kind)(config)
    with torch.no_grad():  # gives batch norms statistics that fit the random weights
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
        if name in ("resnet50", "mobilenetv2"):
            model.train()(pixel_values=torch.randn(2, 3, 224, 224))
    return model.train(training), inputs


def _step(run: Callable[..., Any], model: Any, inputs: dict[str, Any]) -> list[torch.Tensor]:
    """The logits, or in training the gradients."""
    with torch.set_grad_enabled(model.training):
        logits = run(**inputs).logits
        if not model.training:
            return [logits]
        loss = logits.log_softmax(-1)[..., 0].mean()
        return list(torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad]))


def _measure(contender: str, name: str, mode: str, truth: Path) -> Measurement:
    """Eager PyTorch goes first, and leaves its results in `truth`."""
    with tempfile.TemporaryDirectory() as caches:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["STRIDEWISE_CACHE_DIR"] = caches
        run = model = (made := _model(name, mode == "training"))[0]
        if contender == "stridewise":
            run = torch.compile(model, backend=stridewise.torch.backend)
        elif contender == "inductor":
            run = torch.compile(model, options={"freezing": mode == "inference"})
        clock = time.perf_counter()
        results = _step(run, *made)
        first_call = time.perf_counter() - clock
        if contender == "eager":
            torch.save(results, truth)
        squares = [((a - b).square().sum(), b.square().sum()) for a, b in zip(results, torch.load(truth, mmap=True))]
        errors, sizes = map(sum, zip(*squares))
        del results
        seconds = median_seconds(lambda: _step(run, *made), _SECONDS)
        measurement = Measurement(seconds, first_call, difference=float(errors / sizes) ** 0.5)
        if contender != "stridewise":
            return measurement
        steps = [step for each in stridewise.torch.profile(_step, run, *made).partitions for step in each.steps]
        left = [step for step in steps if step.impl == "pytorch"]
        share = sum([step.seconds or 0 for step in left]) / sum([step.seconds or 0 for step in steps])
        return measurement._replace(in_pytorch=share, left=tuple(sorted({step.op for step in left})))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(_MODELS), help=f"any of {', '.join(_MODELS)}")
    parser.add_argument("--peers", nargs="+", choices=["eager", "inductor"], default=["eager", "inductor"])
    parser.add_argument("--modes", nargs="+", choices=_MODES, default=_MODES)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in _MODELS]:
        parser.error(f"no such model: {unknown[0]}; choose from {', '.join(_MODELS)}")
    contenders, ratios, agree = list(dict.fromkeys(["eager", "stridewise", *args.peers])), [], True
    header = ["model", f"ms: {', '.join(contenders)}", "ratio", "first call, s", "difference", "left in PyTorch"]
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    for mode in args.modes:
        for name in args.names:
            with tempfile.TemporaryDirectory() as folder:
                found = [in_new_process(_measure, each, name, mode, Path(folder, "truth")) for each in contenders]
            eager, ours, *others = found
            ratios.append(min([each.seconds for each in (eager, *others)]) / ours.seconds)
            agree &= ours.difference < max([_TOLERANCE, *[2 * each.difference for each in others]])
            cells = [
                f"{name}, {mode}",
                ", ".join([f"{each.seconds * 1e3:.1f}" for each in found]),
                f"{ratios[-1]:.2f}",
                ", ".join([f"{each.first_call:.0f}" for each in found[1:]]),
                ", ".join([f"{each.difference:.0e}" for each in found[1:]]),
                " ".join([f"{ours.in_pytorch:.1%}", *ours.left]),
            ]
            print("|", " | ".join(cells), "|", flush=True)
    print(f"\ngeomean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
