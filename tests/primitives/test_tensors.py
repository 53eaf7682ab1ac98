"""What can be an input or an `out`, how they may overlap, and constants."""

import array
import ctypes
import gc
import pickle
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from helpers import accepting, assert_same, channels_last, f32, integers, needs_vector_isa, on_reference, view

import stridewise as sw


class DLPackOnly:
    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


class Subclass(np.ndarray):
    pass


def peak_allocation(call):
    call()  # plans and compiles
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "wrap",
    [memoryview, DLPackOnly, sw.constant, lambda x: x.view(Subclass), lambda x: array.array("f", x), list],
    ids=["memoryview", "dlpack", "constant", "subclass", "array", "list"],
)
def test_kinds_of_input(wrap):
    x = f32([1, 2, 3])
    for _ in range(2):
        assert_same(sw.add(wrap(x), x), 2 * x)
        assert_same(sw.matmul(x, wrap(x)), f32(14))


def test_memory_mapped_files(tmp_path):
    x = integers((5, 7))
    np.save(tmp_path / "x.npy", x)
    mapped, out = np.load(tmp_path / "x.npy", mmap_mode="r"), np.memmap(tmp_path / "y", np.float32, "w+", shape=(5, 7))
    for _ in range(2):
        assert_same(sw.add(mapped, mapped), 2 * x)
        assert sw.add(mapped, mapped, out=out) is out
    np.testing.assert_array_equal(out, 2 * x)


def test_out_may_be_another_librarys_memory():
    x, memory = f32([1, 2, 3]), np.zeros(3, np.float32)
    sw.add(x, x, out=memoryview(memory))
    assert_same(memory, 2 * x)


def test_rank_0_results_are_arrays():
    for _ in range(2):
        assert_same(sw.add(np.float32(1), f32(2)), f32(3))
        assert_same(sw.add(1, 2.5), np.array(3.5))
        out = f32(0)
        assert sw.matmul(f32([1, 2]), f32([3, 4]), out=out) is out
        assert out == 11


def test_empty_results():
    def empty(*shape):
        return np.zeros(shape, np.float32)

    assert_same(sw.add(empty(0, 3), empty(1, 3)), empty(0, 3))
    assert_same(sw.matmul(empty(0, 2, 3), empty(3, 4)), empty(0, 2, 4))
    assert_same(sw.matmul(empty(2, 3), empty(3, 0)), empty(2, 0))
    assert_same(sw.conv(empty(0, 2, 5), empty(3, 2, 2)), empty(0, 3, 4))
    assert_same(sw.conv(empty(1, 2, 5), empty(0, 2, 2)), empty(1, 0, 4))
    assert_same(sw.add(empty(0, 3), 1, out=view(empty(1), (0, 3), (0, 0))), empty(0, 3))


def test_each_result_is_new_writeable_memory():
    x = integers((4, 4))
    results = [sw.add(x, x) for _ in range(3)]
    assert all(result.flags.writeable and result.flags.aligned for result in results)
    assert not np.shares_memory(results[1], results[2])


def test_calls_leak_no_references():
    x, out, w = integers((4, 4)), integers((4, 4)), sw.constant(integers((4, 4)))

    def counts_after(calls):
        for _ in range(calls):
            sw.add(x, x), sw.add(x, x, out=out), sw.matmul(x, w), sw.add(x, x, out=x.T), sw.multiply(x, 0, out=x)
        return [sys.getrefcount(each) for each in (x, out, w)]

    assert counts_after(3) == counts_after(50)
    result = weakref.ref(sw.add(x, x))
    assert result() is None


def test_an_out_whose_dims_interleave_without_meeting():
    memory = np.zeros(8, np.float32)
    sw.add(f32([[1, 2, 3], [4, 5, 6]]), 0, out=view(memory, (2, 3), (3, 2)))
    assert memory.tolist() == [1, 0, 2, 4, 3, 5, 0, 6]


def test_out_takes_a_same_kind_cast_of_the_rounded_result():
    for dtype, stored in [("float64", "float32"), ("float32", "float64"), ("float16", "float32"), ("int8", "int32")]:
        a, b = np.array([100, 7], dtype), np.array([100, 3], dtype)
        op = "add" if dtype == "int8" else "divide"
        expected = getattr(np, op)(a, b, out=np.empty(2, stored))
        assert_same(sw.binary(op, a, b, out=np.empty(2, stored)), expected)


@pytest.mark.parametrize(
    "views",
    [
        lambda m: (m, m, m),
        lambda m: (m[:, :-1], m[:, :-1], m[:, 1:]),
        lambda m: (m[1:], m[1:], m[:-1]),
        lambda m: (m, m.T, m),
        lambda m: (m[::-1], m, m),
        lambda m: (m, m[0], m),
        lambda m: (m[:, :1], m, m),
        lambda m: (m[:, :-1:2], m[:, :-1:2], m[:, 1::2]),
    ],
    ids=["in_place", "shifted", "shifted_back", "transposed", "reversed", "row", "column", "interleaved"],
)
def test_binary_acts_as_if_its_inputs_were_copied(views):
    for target in accepting(sw.add, *views(integers((37, 37)))[:2]):
        memory = integers((37, 37))
        a, b, out = views(memory)
        with target.forced():
            sw.add(a, b, out=views(memory.copy())[2])  # the same descriptors, without the overlap
            for _ in range(2):
                expected = a + b
                assert sw.add(a, b, out=out) is out
                assert_same(out, expected, str(target))


def test_out_may_be_the_c_or_the_residual_of_a_deep_product():
    a, b = integers((13, 1500)), integers((1500, 37), seed=1)
    for target in accepting(sw.gemm, a, b):
        c = integers((13, 37))
        expected = 2 * (a @ b) + c
        with target.forced():
            sw.gemm(a, b, c, out=c)
            sw.matmul(a, b, out=c, post_ops=[sw.post.add(c)])
        assert_same(c, expected, str(target))


@pytest.mark.parametrize("layout", [np.array, channels_last])
def test_conv_may_overwrite_its_image(layout):
    x, w = layout(integers((1, 9, 7, 11))), integers((9, 9, 3, 3), seed=1)
    expected = on_reference(sw.conv, x, w, padding=1)
    for target in accepting(sw.conv, x, w, padding=1):
        image = x.copy("K")
        with target.forced():
            sw.conv(image, w, padding=1, out=image)
        np.testing.assert_allclose(image, expected, atol=1e-3, err_msg=str(target))


def test_work_in_place_and_strided_inputs_need_no_copy():
    x, y = np.zeros((1000, 1000), np.float32), np.zeros((1000, 2000), np.float32)[::-1, ::2]
    y.flags.writeable = False
    assert peak_allocation(lambda: sw.add(x, y, out=x)) < x.nbytes / 10
    assert peak_allocation(lambda: sw.add(y, 1, out=x, post_ops=[sw.post.multiply(x)])) < x.nbytes / 10
    assert peak_allocation(lambda: sw.add(DLPackOnly(x), y, out=x)) < x.nbytes / 10
    assert peak_allocation(lambda: sw.add(x.T, y, out=x)) >= x.nbytes


def test_a_constant_is_an_immutable_snapshot():
    a, w = integers((5, 7)), integers((7, 9), seed=1)
    constant, expected = sw.constant(w), a @ w
    w += 1
    assert_same(sw.matmul(a, constant), expected)
    assert (constant.shape, constant.dtype, constant.ndim) == (w.shape, w.dtype, 2)
    assert sw.constant(constant) is constant
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(constant).flags.writeable = True
    assert_same(sw.matmul(a, pickle.loads(pickle.dumps(constant))), expected)


@pytest.mark.parametrize(("function", "shapes"), [(sw.matmul, [(9, 20), (20, 33)]), (sw.conv, [(1, 8, 9), (20, 8, 3)])])
def test_nothing_derived_from_one_tensor_serves_another(function, shapes):
    x, w = map(integers, shapes)
    for _ in range(4):
        w += 1
        expected = on_reference(function, x, w)
        assert_same(function(x, w), expected)
        assert_same(function(x, sw.constant(w)), expected)  # likely at the address of the one before


def test_one_constant_serves_problems_that_pack_it_differently():
    w = integers((33, 33))
    constant = sw.constant(w)
    for rows in (40, 1, 3):
        for dtype in ("float32", "float64"):
            a = integers((rows, 33), dtype)
            assert_same(sw.matmul(a, constant), a @ w)
            assert_same(sw.gemm(a, constant, trans_b=True), a @ w.T)
            assert_same(sw.matmul(constant, a.T), w @ a.T)


@needs_vector_isa
def test_packed_weights_are_made_once_and_die_with_their_constant():
    a, w = integers((40, 64)), sw.constant(integers((64, 96)))
    sw.matmul(a, w)
    packed = [weakref.ref(each) for each in w._derived.values()]
    assert packed
    sw.matmul(a, w), sw.prepare(sw.matmul, a, w)(a, w)
    assert [id(each()) for each in packed] == [id(each) for each in w._derived.values()]
    del w
    gc.collect()
    assert [each() for each in packed] == [None] * len(packed)


@pytest.mark.parametrize("keep", [sw.constant, lambda tensor: tensor])
def test_quantized_tensors_pickle(keep):
    weights = keep(sw.Quantized(np.arange(12, dtype=np.int8).reshape(4, 3), f32([1, 2, 4]), 1, axis=1))
    restored = pickle.loads(pickle.dumps(weights))
    assert type(restored.scale) is type(weights.scale)
    assert sw.matmul(np.ones(4, np.float32), restored).tolist() == [14, 36, 88]


def test_a_pickle_from_a_later_format_is_refused():
    restore, (version, *rest) = sw.constant(f32([1])).__reduce__()
    with pytest.raises(sw.Error, match=f"format {version + 1}"):
        restore(version + 1, *rest)


class Relabelled(DLPackOnly):
    """Exports its array with one byte of the DLTensor changed: at 8 is the device's type, and at 20 the element's."""

    def __init__(self, values, offset, byte, versioned):
        self._values, self._offset, self._byte, self._versioned = values, offset, byte, versioned

    def __dlpack__(self, **options):
        name, start = (b"dltensor_versioned", 32) if self._versioned else (b"dltensor", 0)
        capsule = self._values.__dlpack__(max_version=(1, 0)) if self._versioned else self._values.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        ctypes.c_uint8.from_address(address + start + self._offset).value = self._byte
        return capsule

    def __dlpack_device__(self):
        return self._byte if self._offset == 8 else 1, 0


@pytest.mark.parametrize("device", [3, 11, 13], ids=["cuda_host", "rocm_host", "cuda_managed"])
def test_pinned_host_memory_by_dlpack(device):
    assert sw.add(Relabelled(np.ones(2), 8, device, versioned=False), 1).tolist() == [2, 2]
    with pytest.raises(sw.Error, match="not on the CPU"):
        sw.add(Relabelled(np.ones(2), 8, 2, versioned=False), 1)


@pytest.mark.parametrize("versioned", [False, True][: 1 + (np.lib.NumpyVersion(np.__version__) >= "2.1.0")])
def test_bfloat16_by_dlpack(versioned):
    x = np.array([1.5, -2], "bfloat16")
    result = sw.add(Relabelled(x.view(np.uint16), 20, 4, versioned), x)
    assert (result.dtype, result.tolist()) == (x.dtype, [3, -4])
