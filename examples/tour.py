"""Three calls, each with its verbose log and its time beside the NumPy reference's."""

import timeit
from collections.abc import Callable

import numpy as np

import stridewise as sw


def show(title: str, call: Callable[[], np.ndarray]) -> None:
    print(f"\n# {title}", flush=True)
    with sw.config(verbose="dispatch,profile_exec", verify=True):  # verify checks the result against the reference
        call()
    ours = min(timeit.repeat(call, number=1, repeat=20))
    with sw.config(impls="ref"):
        reference = min(timeit.repeat(call, number=1, repeat=5))
    print(f"{ours * 1e3:.3f} ms; the reference takes {reference * 1e3:.3f} ms")


def random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


x = random(1, 56, 56, 64).transpose(0, 3, 1, 2)  # channels-last is just strides
w, bias = sw.constant(random(64, 64, 3, 3)), random(64)  # a constant is packed once
show(
    "A residual block's conv, with bias, add and ReLU fused",
    lambda: sw.conv(x, w, bias, padding=1, post_ops=[sw.post.add(x), sw.post.relu()]),
)

tokens, weights = random(128, 768), sw.constant(random(768, 3072))
show("A transformer's matmul, with GELU fused", lambda: sw.matmul(tokens, weights, post_ops=[sw.post.gelu()]))

zeros = np.zeros((2, 3), np.float32)
view = np.lib.stride_tricks.as_strided(np.arange(1, 7, dtype=np.float32), (2, 3), (3 * 4, 0))
show("1..6 viewed with strides (3, 0): every JIT kernel declines, and says why", lambda: sw.add(zeros, view))
print(sw.add(zeros, view))
