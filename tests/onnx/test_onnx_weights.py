"""A session holds each weight once and at its own width, and nothing that happens to the model's files reaches it."""

import gc
import io
import os
import pickle
import random
import sys
import tempfile
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import assert_same, integers, needs_vector_isa
from sketches import Sketch

import stridewise as sw
from stridewise import _mapped
from stridewise.graph.running import plan
from stridewise.jit.matmul import blocking
from stridewise.onnx import InferenceSession, files, wire
from stridewise.primitives.errors import ArgumentError

W, X = integers((256, 256), seed=1), integers((1, 256), seed=2)


def product(w=W, spell=lambda m, w: w):
    m = Sketch()
    return m.model(m.MatMul(m.input(X, ("rows", 256), "x"), spell(m, w)))


def check(session, rows=1):
    x = integers((rows, 256), seed=rows)
    assert_same(session.run(None, {"x": x})[0], x @ W)


@pytest.fixture(autouse=True)
def no_model_cache(environment):
    environment(STRIDEWISE_MODEL_CACHE="off")


@pytest.fixture
def constants(monkeypatch):
    """Those that plans have taken as operands, and that are still alive."""
    seen, location = weakref.WeakSet(), plan._Writer._location

    def noting(writer, tensor):
        if type(tensor) is plan.Constant and tensor._array.nbytes >= _mapped.LEAST_SPILLED:
            seen.add(tensor)
        return location(writer, tensor)

    monkeypatch.setattr(plan._Writer, "_location", noting)
    return seen


def packed_sizes(constants):
    return [each.size for constant in constants for each in constant._derived.values()]


def resident_bytes(array):
    """Of the mapping that starts at the array."""
    with open("/proc/self/smaps") as file:
        return int(file.read().partition(f"{array.ctypes.data:x}-")[2].partition("Rss:")[2].split()[0]) << 10


@needs_vector_isa
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("given", ["path", "external", "bytes", "node", "folded", "pickle"])
def test_the_source_of_a_packed_weight_takes_no_memory_until_it_is_needed_again(tmp_path, constants, given):
    spellings = {"node": lambda m, w: m.Constant(value=w), "folded": lambda m, w: m.Neg(-w)}
    model = product(spell=spellings.get(given, lambda m, w: w))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=given == "external")
    session = InferenceSession(model.SerializeToString() if given == "bytes" else tmp_path / "m.onnx")
    session = pickle.loads(pickle.dumps(session)) if given == "pickle" else session
    check(session)
    (constant,) = constants
    assert _mapped.is_mapped(constant._array) and resident_bytes(constant._array) == 0
    with sw.config(verify=True):
        check(session)
    assert resident_bytes(constant._array) == W.nbytes
    assert packed_sizes(constants) == [W.nbytes]


@needs_vector_isa
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_one_packed_copy_of_16_bits_serves_any_number_of_rows(constants, dtype):
    session = InferenceSession(product(W.astype(dtype), lambda m, w: m.Cast(w, to=onnx.TensorProto.FLOAT)))
    for rows in (1, blocking._rows_to_widen_first() + 1):
        check(session, rows)
    assert packed_sizes(constants) == [W.nbytes // 2]


@needs_vector_isa
def test_each_matrix_of_a_batch_of_16_bit_weights_is_widened(monkeypatch):
    monkeypatch.setattr(blocking, "_rows_to_widen_first", lambda: 9)  # it depends on the CPU
    x, w = integers((64, 9, 4), seed=3), integers((64, 4, 16), seed=4)
    with sw.config(impls="jit:gemm"):
        assert_same(sw.matmul(x, sw.constant(w.astype(np.float16))), x @ w)


@needs_vector_isa
def test_a_large_convolution_keeps_its_weights_in_16_bits(constants):
    m, w, x = Sketch(), integers((512, 256, 5), "float16") % 2, integers((1, 256, 9), "float16") % 2
    session = m.session(m.Mul(m.Conv(m.input(x, name="x"), w), np.full((512, 1), 0.5, np.float16)))
    windows = np.lib.stride_tricks.sliding_window_view(x[0].astype(np.float32), 5, axis=1)
    assert_same(session.run(None, {"x": x})[0][0], (np.einsum("fct,cpt->fp", w, windows) / 2).astype(np.float16))
    assert w.nbytes <= sum(packed_sizes(constants)) < 1.2 * w.nbytes


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "spoil", [os.unlink, lambda path: os.truncate(path, 0), lambda path: path.write_bytes(W[::-1].tobytes())]
)
def test_an_open_session_outlives_whatever_happens_to_its_files(tmp_path, external, spoil):
    onnx.save(product(), tmp_path / "m.onnx", save_as_external_data=external)
    session = InferenceSession(tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        spoil(path)
    check(session)
    with sw.config(impls="ref"):
        check(pickle.loads(pickle.dumps(session)))


@pytest.mark.parametrize("external", [False, True])
def test_a_file_that_is_written_to_while_it_is_read_is_refused(tmp_path, monkeypatch, external):
    onnx.save(product(), tmp_path / "m.onnx", save_as_external_data=external, location="data")
    path, copied = tmp_path / ("data" if external else "m.onnx"), files._copied
    monkeypatch.setattr(files, "_copied", lambda *arguments: os.truncate(path, 1000) or copied(*arguments))
    with pytest.raises(ArgumentError, match="was changed while it was being read"):
        InferenceSession(tmp_path / "m.onnx")


def test_without_room_for_a_temporary_file_the_weights_stay_in_memory(monkeypatch):
    class Full(io.BytesIO):
        def writelines(self, _):
            raise OSError(28, "No space left on device")

    _mapped._scratch.close()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    session = InferenceSession(product())
    assert not any(map(_mapped.is_mapped, session._sess.model.stored.weights.values()))
    check(session)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_write_over_its_parents_weights():
    before, (reader, writer) = _mapped.spilled(W), os.pipe()
    if not (child := os.fork()):
        os.read(reader, 1)
        own = _mapped.spilled(W + 2)
        os._exit(
            0 if (own == W + 2).all() and (before == W).all() and not _mapped._scratch._file.tell() > W.nbytes else 1
        )
    after = _mapped.spilled(W + 1)
    os.write(writer, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert_same(after, W + 1)
    os.close(reader), os.close(writer)


def test_a_closed_sessions_mappings_are_freed():
    session = InferenceSession(product())
    check(session)
    (mapping,) = [weakref.ref(_mapped.owner_of(each).base) for each in session._sess.model.stored.weights.values()]
    del session
    gc.collect()
    assert mapping() is None


def test_protobuf_never_sees_a_large_weight():
    model = product(spell=lambda m, w: m.Add(m.Constant(value=w), onnx_floats(m, w)))
    encoded = model.SerializeToString()
    assert len(wire.without_weights(io.BytesIO(encoded))) < 1000
    weights = files.read(encoded).weights
    assert len(weights) == 2 and all((each == W).all() for each in weights.values())


def onnx_floats(m, w):
    m.initializers.append(onnx.helper.make_tensor("listed", onnx.TensorProto.FLOAT, w.shape, w.ravel().tolist()))
    return "listed"


def test_a_damaged_large_model_is_read_as_protobuf_would_read_it(monkeypatch):
    def outcome(encoded):
        try:
            stored = files.read(encoded)
        except sw.Error:
            return None
        return stored.skeleton, {name: (each.shape, each.tobytes()) for name, each in stored.weights.items()}

    encoded, generator, outcomes = product().SerializeToString(), random.Random(0), set()
    start = encoded.index(W.tobytes())
    for at in [*range(start), *range(start + W.nbytes, len(encoded))]:
        damaged = encoded[:at] + bytes([generator.randrange(256)]) + encoded[at + 1 :]
        ours = outcome(damaged)
        with monkeypatch.context() as patch:
            patch.setattr(wire, "without_weights", lambda _, whole=damaged: whole)
            assert ours == outcome(damaged)
        outcomes.add(ours is None)
    assert outcomes == {False, True}
