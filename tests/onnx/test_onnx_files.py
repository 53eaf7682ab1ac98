"""Model files: external and sparse data, and a clear error for each way in which a file can be wrong."""

import contextlib
import pickle
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import assert_same, f32
from onnx import TensorProto, helper, numpy_helper
from sketches import Sketch, declared

import stridewise as sw
from stridewise.onnx import InferenceSession
from stridewise.primitives.errors import ArgumentError, ArgumentTypeError

pytestmark = pytest.mark.usefixtures("reference_only")

FEEDS = {"x": f32([1, 2])}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90000000\n"


def sample():
    m = Sketch()
    total = m.Add(m.input(FEEDS["x"], name="x"), m.weight([10.0, 20], "w"), name="first", outputs=["sum"])
    return m.model(m.LeakyRelu(total, alpha=0.5, name="second", outputs=["y"]))


def result(source):
    return InferenceSession(source).run(None, FEEDS)[0].tolist()


def with_external(folder, **entries):
    """The path of a model whose weight is said to be in another file."""
    model, path = sample(), folder / "model.onnx"
    (w,) = model.graph.initializer
    w.ClearField("raw_data")
    w.data_location, w.dims[:] = TensorProto.EXTERNAL, entries.pop("dims", [2])
    for key, value in entries.items():
        w.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def link(path, target):
    with contextlib.suppress(OSError):
        path.symlink_to(target)
    if not path.is_symlink():
        pytest.skip("cannot make symbolic links, which on Windows takes a privilege")


@pytest.fixture
def folder(tmp_path):
    """It holds `data/w.bin`, and `other.bin` is beside it."""
    (tmp_path / "model" / "data").mkdir(parents=True)
    f32([30, 40, 50]).tofile(tmp_path / "model" / "data" / "w.bin")
    f32([1, 1]).tofile(tmp_path / "other.bin")
    return tmp_path / "model"


def test_external_data_is_read_from_the_models_folder(folder, monkeypatch):
    assert result(with_external(folder, location="data/w.bin")) == [31, 42]
    path = with_external(folder, location="./data/w.bin", offset=4, length=8)
    monkeypatch.chdir(folder)
    stored = pickle.dumps(InferenceSession(path.name))
    (folder / "data" / "w.bin").unlink()
    assert pickle.loads(stored).run(None, FEEDS)[0].tolist() == [41, 52]


def test_a_model_hubs_cache_links_the_model_and_its_data_into_one_folder(folder, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    link(snapshot / "model.onnx", with_external(folder, location="weights"))
    link(snapshot / "weights", folder / "data" / "w.bin")
    assert result(snapshot / "model.onnx") == [31, 42]


@pytest.mark.parametrize(
    ("model_store", "data_store"),
    [("blobs/aa", "blobs/bb"), ("repository/blobs", "blobs/bb"), ("repository/blobs/aa", "repository/blobs/bb")],
)
def test_a_model_hubs_cache_may_link_them_into_different_folders(tmp_path, model_store, data_store):
    snapshot = tmp_path / "repository" / "snapshots" / "revision" / "onnx"
    for each in (snapshot, tmp_path / model_store, tmp_path / data_store):
        each.mkdir(parents=True)
    for each in (tmp_path / data_store / "hash", tmp_path / "other.bin"):
        f32([30, 40]).tofile(each)
    link(snapshot / "weights", tmp_path / data_store / "hash")
    link(snapshot / "elsewhere", tmp_path / "other.bin")
    link(snapshot / "model.onnx", with_external(tmp_path / model_store, location="weights"))
    assert result(snapshot / "model.onnx") == [31, 42]
    for location in ("elsewhere", f"../../../../{data_store}/hash", tmp_path / data_store / "hash"):
        with_external(tmp_path / model_store, location=location)
        with pytest.raises(ArgumentError, match="outside the model's folder"):
            result(snapshot / "model.onnx")


def test_constants_and_subgraphs_may_hold_external_data_too(tmp_path):
    m, inner = Sketch(), Sketch(prefix="inner ")
    branch = inner.graph(inner.Add(inner.Constant(value=f32([1, 2])), f32([10, 20])))
    y = m.Sum(
        m.input(FEEDS["x"], name="x"), m.Constant(value=f32(100)), m.If(True, then_branch=branch, else_branch=branch)
    )
    onnx.save(m.model(y), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert result(tmp_path / "m.onnx") == [112, 124]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../other.bin"}, "outside the model's folder"),
        ({"location": "data/../../other.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "ABSOLUTE"}, "outside the model's folder"),
        ({"location": "absent.bin"}, "'absent.bin' is not a file"),
        ({"location": "data"}, "'data' is not a file"),
        ({}, "is not a file"),
        ({"location": "data/w.bin", "offset": 8, "length": 8}, "do not fit"),
        ({"location": "data/w.bin", "offset": -4}, "do not fit"),
        ({"location": "data/w.bin", "length": 2**60}, "do not fit"),
        ({"location": "data/w.bin", "offset": "four"}, "'four'"),
        ({"location": "data/w.bin", "length": 4}, r"shape \(2,\)"),
        ({"location": "data/w.bin", "dims": [2**40, 2**20]}, r"shape \(1099511627776, 1048576\)"),
    ],
)
def test_bad_external_data_is_refused(folder, entries, message):
    if entries.get("location") == "ABSOLUTE":
        entries = {"location": folder.parent / "other.bin"}
    if entries.get("location") == "link.bin":
        link(folder / "link.bin", folder.parent / "other.bin")
    with pytest.raises(ArgumentError, match=f"tensor 'w': .*{message}"):
        InferenceSession(with_external(folder, **entries))


def test_an_absolute_location_is_refused_without_a_look(folder, monkeypatch):
    """On Windows it could be on another machine."""
    resolved, resolve = [], Path.resolve
    monkeypatch.setattr(Path, "resolve", lambda path: resolved.append(path.name) or resolve(path))
    with pytest.raises(ArgumentError, match="outside the model's folder"):
        InferenceSession(with_external(folder, location=folder.parent / "other.bin"))
    assert "model.onnx" in resolved and "other.bin" not in resolved


@pytest.mark.parametrize(("content", "cause"), [(LFS_POINTER, "Git LFS pointer"), (b"1234", "only 4 .* truncated")])
def test_external_data_that_was_not_fully_fetched_is_named(folder, content, cause):
    (folder / "w.bin").write_bytes(content)
    with pytest.raises(ArgumentError, match=rf"'w\.bin' .*{cause}"):
        InferenceSession(with_external(folder, location="w.bin", length=8))


def test_bytes_have_no_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(ArgumentError, match="must be given by its path"):
        InferenceSession(with_external(folder, location="data/w.bin").read_bytes())


def make_sparse(model, indices, shape=(2,)):
    del model.graph.initializer[:]
    values = numpy_helper.from_array(f32([5]), "w")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), shape))
    return model


@pytest.mark.parametrize("indices", [[1], [[1]]])
def test_a_sparse_initializer_is_filled_in(indices):
    assert result(make_sparse(sample(), np.int64(indices))) == [1, 7]


def test_what_onnx_runtime_tolerates_is_tolerated():
    model = sample()
    model.graph.node.reverse()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    model.graph.node[1].name = ""
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert result(model) == [11, 22]


def test_every_truncation_is_refused():
    stored = sample().SerializeToString()
    for length in range(len(stored)):
        with pytest.raises(ArgumentError, match="truncated"):
            InferenceSession(stored[:length])


def test_a_damaged_file_runs_or_gives_one_of_our_errors(effort):
    stored, generator, refused = sample().SerializeToString(), random.Random(0), 0
    for _ in range(600 * effort):
        damaged = bytearray(stored)
        damaged[generator.randrange(len(stored))] = generator.choice([0, 1, 8, 127, 255, generator.randrange(256)])
        refused += 1
        with contextlib.suppress(sw.Error):
            session = InferenceSession(damaged)
            repr((session.get_inputs(), session.get_outputs(), session.get_modelmeta(), session.explain(FEEDS)))
            refused -= 1
    assert 0.5 < refused / (600 * effort) < 0.99


def test_a_model_that_was_optimised_for_one_cpu_is_refused_with_the_remedy():
    model = sample()
    model.graph.node[1].domain, model.graph.node[1].op_type = "com.microsoft.nchwc", "ReorderInput"
    with pytest.raises(ArgumentError, match=r"one kind of CPU.*ORT_ENABLE_EXTENDED"):
        InferenceSession(model)


def test_what_is_no_model_is_named(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(FileNotFoundError, match=r"model\.onnx"):
        InferenceSession(path)
    for content, cause in {
        b"": "truncated, or is not an ONNX model",
        b"junkjunk": "truncated, or is not an ONNX model",
        LFS_POINTER: "not an ONNX model, but a Git LFS pointer",
        b"\n<!DOCTYPE html>": "not an ONNX model, but a web page",
        b"PK\3\4": "not an ONNX model, but a zip archive",
    }.items():
        path.write_bytes(content)
        with pytest.raises(ArgumentError, match=rf"model\.onnx' is {cause}"):
            InferenceSession(path)
    with pytest.raises(ArgumentError, match="ONNX Runtime's own format"):
        InferenceSession(b"\x14\0\0\0ORTM")
    with pytest.raises(ArgumentTypeError, match="path or bytes, not int"):
        InferenceSession(3)


def changed(target, **fields):
    for name, value in fields.items():
        target.ClearField(name)
        target.MergeFrom(type(target)(**{name: value}))


def weight(**fields):
    return lambda model: changed(model.graph.initializer[0], **fields)


def first_node(**fields):
    return lambda model: changed(model.graph.node[0], **fields)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (first_node(op_type="Addd"), r"node 'first' \(Addd\): unknown operator 'Addd' in opset 21"),
        (first_node(op_type="A\nB"), r"node 'first' \('A\\nB'\): unknown operator"),
        (first_node(op_type="FusedAdd", domain="com.microsoft"), "'first'.*unknown operator.*'com.microsoft'"),
        (first_node(op_type="RMSNormalization"), "'first'.*unknown operator 'RMSNormalization' in opset 21"),
        (first_node(input=["x", "y"]), "node '(first|second)'.* is part of a cycle of 2 nodes"),
        (first_node(input=["x", "sum"]), "node 'first'.* is part of a cycle"),
        (first_node(input=["x", "v"]), "node 'first'.*nothing defines its input 'v'"),
        (first_node(input=["x"]), "node 'first'.*input size 1"),
        (first_node(input=["x", ""]), "node 'first'.*input 1"),
        (first_node(output=["y"]), "node 'second'.*'y' is defined twice"),
        (first_node(output=["x"]), "node 'first'.*'x' is defined twice"),
        (first_node(attribute=[helper.make_attribute("axis", 1)]), "node 'first'.*attribute: axis"),
        (weight(data_type=TensorProto.INT32), "node 'first'.*inconsistent type"),
        (weight(dims=[2**40, 2**40]), r"tensor 'w'.*shape \(1099511627776, 1099511627776\)"),
        (weight(dims=[2**45], data_type=TensorProto.INT4), r"tensor 'w'.*shape \(35184372088832,\)"),
        (weight(dims=[-1]), "tensor 'w'.*negative"),
        (weight(dims=[1] * 99 + [2]), "tensor 'w'"),
        (weight(raw_data=b"12345"), r"tensor 'w'.*shape \(2,\)"),
        (weight(data_type=99), "tensor 'w'.*element type 99"),
        (lambda model: model.graph.initializer.append(model.graph.initializer[0]), "tensor 'w'.*twice"),
        (lambda model: make_sparse(model, np.int64([0]), [2**50]), "tensor 'w'.*too large"),
        (lambda model: make_sparse(model, np.int64([2])), "tensor 'w'.*out of bounds"),
        (lambda model: make_sparse(model, np.int64([0, 1])), "tensor 'w'.*1 values but 2 indices"),
        (lambda model: model.graph.input.append(declared("x", "int8", [])), "input 'x' is declared twice"),
        (lambda model: model.graph.input[0].ClearField("type"), "input 'x'.*no type"),
        (lambda model: changed(model.graph.input[0].type.tensor_type, elem_type=99), "input 'x'.*element type 99"),
        (lambda model: changed(model.graph.output[0], name="z"), "nothing defines the output 'z'"),
        (lambda model: changed(model.opset_import[0], version=1000), "opset 1000.*up to"),
    ],
)
def test_an_invalid_model_is_refused_when_it_is_opened(spoil, message):
    spoil(model := sample())
    with pytest.raises(ArgumentError, match=message):
        InferenceSession(model)


HUGE = 2**45


@pytest.mark.parametrize(
    "absurd",
    [
        lambda m, x: m.Expand(x, [HUGE, 2]),
        lambda m, x: m.Tile(x, [HUGE]),
        lambda m, x: m.Pad(x, [HUGE, 0]),
        lambda m, x: m.Pad(x, [HUGE, 0], mode="edge"),
        lambda m, x: m.Resize(x, None, None, [HUGE]),
        lambda m, x: m.OneHot(x, HUGE, [0.0, 1]),
        lambda m, x: m.Range(0, HUGE, 1),
        lambda m, x: m.ConstantOfShape([HUGE]),
        lambda m, x: m.NonZero(m.ConstantOfShape([HUGE], value=f32([1]))),
        lambda m, x: m.Add(x, m.ConstantOfShape([HUGE, HUGE, 2])),
        lambda m, x: m.ReduceSum(m.Expand(x, [HUGE, 2])),
        lambda m, x: m.ReduceSum(m.Conv(m.Reshape(x, [1, 1, 1, 2]), f32([[[[1]]]]), pads=[2**22] * 4)),
    ],
)
def test_an_absurd_size_is_refused_at_once_with_a_name(absurd):
    m = Sketch()
    y = absurd(m, m.input(FEEDS["x"]))
    with pytest.raises(ArgumentError, match=r"(node|output|value) '[a-z]+\d.*(too large|allocate|limit)"):
        m.run(y)


def test_subgraphs_may_nest_as_deeply_as_a_file_can_hold_them():
    def nested(depth):
        m = Sketch(prefix=f"{depth} ")
        if not depth:
            return m.graph(m.Neg("x"))
        return m.graph(m.If(True, then_branch=nested(depth - 1), else_branch=nested(0)))

    model = sample()
    model.graph.CopyFrom(nested(25))
    model.graph.input.append(declared("x", "float32", [2]))
    assert_same(InferenceSession(model).run(None, FEEDS)[0], f32([-1, -2]))
