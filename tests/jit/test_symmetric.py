"""A matrix times its own transpose. The battery's operands never share memory."""

import numpy as np
import pytest

import stridewise as sw


def has_triangle(*args, **kwargs):
    return "Differ" in sw.explain(sw.gemm, *args, **kwargs).plan


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_triangle_has_the_bits_of_the_whole_product(order):
    """The later sizes come from templates. The last two are a long sum in parts, and a batch."""
    for shape in [(70, 129), (600, 333), (64, 700), (90, 256), (4200, 128), (3, 65, 150)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32).copy(order if len(shape) == 2 else "C")
        expected = sw.matmul(x.mT, x.copy("K"))
        np.testing.assert_allclose(expected, x.mT.astype(float) @ x, rtol=1e-4, atol=1e-3)
        for threads in (1, 3 if shape[-1] > 300 else 1):
            with sw.config(num_threads=threads):
                out = np.full_like(expected, np.nan)
                assert has_triangle(x.mT, x)
                assert sw.matmul(x.mT, x, out=out).tobytes() == expected.tobytes()


def test_each_call_looks_at_its_own_addresses():
    x = np.random.default_rng(0).integers(-3, 4, (71, 140)).astype(np.float32)
    early, late, keywords = x[:-1], x[1:], {"alpha": 2.0, "trans_a": True, "post_ops": [sw.post.relu()]}
    with sw.config(num_threads=1):
        assert has_triangle(early, late, **keywords)
        product = sw.prepare(sw.gemm, early, early, **keywords)
        for a, b in [(early, early), (early, late), (late, late)]:
            assert (product(a, b) == np.maximum(2 * a.T @ b, 0)).all()


def test_a_bias_is_not_mirrored():
    x = np.random.default_rng(0).integers(-3, 4, (70, 140)).astype(np.float32)
    assert (sw.matmul(x.T, x, x[0]) == x.T @ x + x[0]).all()
