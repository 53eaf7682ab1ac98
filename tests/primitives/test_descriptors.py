"""Memory descriptors, and what is concluded from their strides."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from stridewise.primitives import layout, memory

dims = st.lists(st.tuples(st.integers(0, 4), st.integers(-13, 13)), max_size=4)


def test_strides_are_in_elements_and_default_to_c_order():
    desc = sw.MemoryDesc([2, 3, 4], "float64")
    assert (desc.shape, desc.dtype, desc.strides) == ((2, 3, 4), np.float64, (12, 4, 1))
    assert sw.MemoryDesc.of(np.zeros((4, 6), np.int16)[::-1, ::2].T) == sw.MemoryDesc((3, 4), np.int16, (2, -6))
    assert sw.MemoryDesc.of(np.float32(1)) == sw.MemoryDesc((), "float32")


def test_equality_ignores_strides_that_address_nothing():
    assert len({sw.MemoryDesc((1, 3), "f4", (100, 1)), sw.MemoryDesc((1, 3), "f4", (0, 1))}) == 1
    assert sw.MemoryDesc((0, 3), "f4", (9, 9)) == sw.MemoryDesc((0, 3), "f4")
    assert sw.MemoryDesc((2, 3), "f4", (3, 0)) != sw.MemoryDesc((2, 3), "f4")
    assert sw.MemoryDesc((2, 3), "i4") != sw.MemoryDesc((2, 3), "f4")


def test_descriptors_are_immutable_values():
    desc = sw.MemoryDesc((2, 3), "float32", (1, -2))
    assert pickle.loads(pickle.dumps(desc)) == desc
    assert repr(desc) == "MemoryDesc((2, 3), 'float32', strides=(1, -2))"
    with pytest.raises(AttributeError):
        desc.shape = (3, 2)


@pytest.mark.parametrize(
    ("arguments", "builtin", "message"),
    [
        (((2, -1), "f4"), ValueError, "negative"),
        (((2.0, 1), "f4"), TypeError, "shape"),
        (((2, 3), "f4", (1,)), ValueError, "strides"),
        (((2, 3), "f4", (1.5, 1)), TypeError, "strides"),
        (((2,), "U3"), TypeError, "dtype"),
        (((2,), "nonsense"), TypeError, "dtype"),
        (((2,), ">f4"), TypeError, "swapped"),
        (((1,) * 33, "f4"), ValueError, "rank 33"),
        (((2**40, 2**40), "f4"), ValueError, "too large"),
        (((3,), "f4", (2**62,)), ValueError, "address space"),
    ],
)
def test_bad_descriptors_are_refused(arguments, builtin, message):
    with pytest.raises(builtin, match=message) as raised:
        sw.MemoryDesc(*arguments)
    assert isinstance(raised.value, sw.Error)


def test_what_no_descriptor_can_express_is_refused():
    with pytest.raises(sw.Error, match="swapped bytes"):
        sw.MemoryDesc.of(np.zeros(3, ">f4"))
    with pytest.raises(sw.Error, match="5 bytes"):
        sw.MemoryDesc.of(np.zeros(3, "u1,f4")["f1"])


def test_a_span_that_matches_the_count_is_not_density():
    assert not layout.is_dense(sw.MemoryDesc((2, 3), "f4", (3, 0)))
    assert not layout.is_dense(sw.MemoryDesc((2, 2, 2), "f4", (1, 3, 3)))


@settings(max_examples=500)
@given(dims)
def test_classification_agrees_with_listing_every_offset(pairs):
    shape, strides = [size for size, _ in pairs], [stride for _, stride in pairs]
    desc = sw.MemoryDesc(shape, "int16", strides)
    offsets = sorted(int(np.dot(index, strides)) for index in np.ndindex(*shape))
    assert layout.overlaps_itself(desc) == (len(set(offsets)) < len(offsets))
    assert layout.is_dense(desc) == (offsets == list(range(len(offsets))))
    assert memory.extent(desc) == ((2 * offsets[0], 2 * offsets[-1] + 2) if offsets else (0, 0))
    repeating = [dim for dim, (size, stride) in enumerate(pairs) if offsets and size > 1 and not stride]
    assert layout.zero_stride_dim(desc) == next(iter(repeating), None)
