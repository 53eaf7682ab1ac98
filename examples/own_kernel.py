"""Puts a kernel written in Numba at the head of stridewise's list for softmax.

python examples/own_kernel.py
STRIDEWISE_IMPLS=-mine python examples/own_kernel.py
stridewise bench --check --import examples/own_kernel.py softmax 64x1000
"""

import numba
import numpy as np

import stridewise as sw


@numba.njit
def softmax_of_rows(x: np.ndarray) -> np.ndarray:
    result = np.empty_like(x)
    for row in range(len(x)):
        weights = np.exp(x[row] - x[row].max())
        result[row] = weights / weights.sum()
    return result


def decline(x: sw.MemoryDesc, axis: int) -> str | None:
    if len(x.shape) != 2 or axis not in (1, -1) or 0 in x.shape:
        return "not the rows of a matrix"
    return None if x.dtype == np.float32 else f"x is {x.dtype}"


sw.register("softmax", "mine:rows", softmax_of_rows, decline)

if __name__ == "__main__":
    scores = np.random.default_rng(0).standard_normal((64, 1000), np.float32)
    with sw.config(verbose="profile_exec,dispatch", verify=True):
        sw.softmax(scores, post_ops=[sw.post.multiply(100)])  # the library applies the post-op, and checks the whole
        sw.softmax(scores, axis=0)  # which goes to the next in the list
    print(sw.explain(sw.softmax, scores, axis=0))
