"""Trains a small CNN twice from the same seed, in eager PyTorch and under our backend, and compares losses and times.

    pip install '.[torch]' tqdm   # in the checkout
    python examples/train_cnn.py

The task is to tell which way the stripes of a noisy picture run. The pictures are drawn here, so nothing is downloaded.
"""

import argparse
import math
import statistics
import time

import torch
from torch import nn
from tqdm import tqdm

CLASSES, SIDE, BATCH = 8, 32, 32


def pictures(generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(CLASSES, (BATCH,), generator=generator)
    angles, places = (labels * math.pi / CLASSES).view(-1, 1, 1, 1), torch.arange(SIDE)
    phases = torch.rand(BATCH, 3, 1, 1, generator=generator) * math.tau
    stripes = torch.sin(places[:, None] * angles.cos() + places * angles.sin() + phases)
    return stripes + 3 * torch.randn(stripes.shape, generator=generator), labels


def network() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    features = *stage(3, 32), *stage(32, 32), nn.MaxPool2d(2), *stage(32, 64), *stage(64, 64)
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, CLASSES))


def train(backend: str | None, steps: int) -> str:
    torch.manual_seed(0)
    model, generator = network(), torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    if backend:
        model = torch.compile(model, backend=backend)  # the one line that differs
    losses, times = [], []
    for _ in (progress := tqdm(range(steps), desc=backend or "eager", leave=False)):
        x, labels = pictures(generator)
        start = time.perf_counter()
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(x), labels)).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    trend = f"loss {losses[0]:.4f} at first, {statistics.mean(losses[-10:]):.4f} over the last ten steps"
    return (
        f"{backend or 'eager':10}  {trend}; {statistics.median(times) * 1e3:.1f} ms a step, the first {times[0]:.1f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100)
    count = parser.parse_args().steps
    for name in None, "stridewise":
        print(train(name, count))
