"""The model cache: a warm start gives the same bits, and a stale or damaged entry is never used."""

import logging
import os
import shutil
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from differential.judging import FAMILIES, difference
from helpers import assert_same, integers, needs_vector_isa, run_python
from sketches import Sketch

import stridewise as sw
from stridewise.jit.runtime import identity, model_store, store
from stridewise.onnx import GraphOptimizationLevel, InferenceSession, SessionOptions, files, model_cache

W, X = integers((256, 256), seed=1), integers((1, 256), seed=2)


def write_model(path, w=W, external=False):
    m = Sketch()
    y = m.MatMul(m.input(X, ("rows", 256), "x"), m.Transpose(w.T.copy()), outputs=["y"])
    (path.parent / "data").unlink(missing_ok=True)
    onnx.save(m.model(y), path, save_as_external_data=external, location="data")
    return path


def stored(folder):
    return [each for each in folder.iterdir() if each.name != "lock"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache's. Kernels stay in the usual one."""
    (path := tmp_path / "models").mkdir(mode=0o700)
    monkeypatch.setattr(model_store, "folder", lambda: path)
    return path


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "m.onnx")


@pytest.fixture
def is_warm(folder, caplog):
    """A function that opens and runs a model, checks the result, and says whether the cache had it."""

    def start(path, w=W, options=None):
        caplog.clear()
        with caplog.at_level(logging.INFO, "stridewise.onnx"):
            result = InferenceSession(path, options).run(None, {"x": X})[0]
        assert_same(result.round() + 0, X @ w)  # since `fpmath` may round
        return "is taken from the model cache" in caplog.text

    return start


@needs_vector_isa
def test_another_process_needs_no_onnx_and_no_planner_until_it_meets_something_new(tmp_path, path, monkeypatch):
    InferenceSession(path.read_bytes()).run(None, {"x": X})
    shutil.copytree(store.kernel_folder(), tmp_path / "kernels")
    monkeypatch.setattr(store, "_root", tmp_path)
    InferenceSession(path).run(None, {"x": X})
    np.savez(tmp_path / "arrays.npz", x=X, w=W)
    code = f"""
        import sys
        from stridewise.onnx import InferenceSession
        x, w = np.load({str(tmp_path / "arrays.npz")!r}).values()
        session = InferenceSession({str(path)!r})
        assert (session.run(None, {{"x": x}})[0] == x @ w).all() and session.get_outputs()[0].shape == ["rows", 256]
        slow = {{"onnx", "llvmlite.ir", "stridewise.dispatch.lists", "stridewise.reference", "llvmlite.binding"}}
        print(*sorted(sys.modules.keys() & slow))
        with sw.config(verify=True):
            assert (session.run(None, {{"x": x}})[0] == x @ w).all()
    """
    needs_llvm = sys.platform != "linux" or os.uname().machine != "x86_64"
    imported = set(run_python(code, STRIDEWISE_CACHE_DIR=tmp_path).split())
    assert imported <= ({"llvmlite.binding", "llvmlite.ir"} if needs_llvm else set())
    if hasattr(os, "geteuid"):
        private = [tmp_path / "models", *(tmp_path / "models").iterdir()]
        assert not any(each.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for each in private)
        (tmp_path / "models").chmod(0o777)
        with pytest.raises(PermissionError, match="others can write"):
            model_store.folder()


@needs_vector_isa
def test_a_new_plan_shares_the_stored_weights_and_joins_the_entry(path, folder, is_warm):
    is_warm(path)
    session, before = InferenceSession(path), {each.name for each in folder.glob("*.data")}
    x = integers((256, 2)).T  # in another order, which needs another plan
    assert_same(session.run(None, {"x": x})[0], x @ W)
    assert sum(each.stat().st_size for each in folder.glob("*.data") if each.name not in before) < W.nbytes / 10
    assert len(InferenceSession(path)._sess._engine.plans()) == 2


def test_a_warm_start_writes_nothing_and_goes_by_content_alone(path, folder, is_warm):
    assert not is_warm(path)
    before = {each: each.stat().st_ino for each in folder.iterdir()}
    assert is_warm(path.rename(path.with_name("other.onnx")))
    assert {each: each.stat().st_ino for each in folder.iterdir()} == before


@pytest.mark.parametrize("external", [False, True])
def test_a_change_of_one_weight_is_seen_though_size_and_time_are_the_same(path, is_warm, external):
    write_model(path, external=external)
    assert [is_warm(path), is_warm(path)] == [False, True]
    holder, other = path.with_name("data") if external else path, W.copy()
    status, other[np.flatnonzero(X)[-1], -1] = holder.stat(), 100
    holder.write_bytes(holder.read_bytes().replace(W.T.tobytes(), other.T.tobytes()))
    os.utime(holder, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [is_warm(path, other), is_warm(path, other)] == [False, True]
    assert is_warm(write_model(path, external=external))


def test_a_model_that_is_replaced_as_it_is_opened_is_not_stored_as_the_old_one(path, is_warm, monkeypatch):
    read, other = files.read, write_model(path.with_name("other.onnx"), W + 1)
    with monkeypatch.context() as patch:
        patch.setattr(files, "read", lambda *arguments: os.replace(other, path) or read(*arguments))
        assert not is_warm(path, W + 1)
    assert not is_warm(write_model(path))


def test_missing_external_data_is_an_error_though_the_cache_has_it(path, is_warm):
    is_warm(write_model(path, external=True))
    path.with_name("data").unlink()
    with pytest.raises(sw.Error, match="'data' is not a file"):
        InferenceSession(path)


def test_other_settings_options_software_and_cpus_have_their_own_entries(path, is_warm, monkeypatch):
    is_warm(path)
    for setting in ({"fpmath": "fast"}, {"num_threads": 7}, {"impls": "ref"}, {"impls": {"matmul": "-jit:dequant"}}):
        with sw.config(**setting):
            assert [is_warm(path), is_warm(path)] == [False, True]
    fixed = SessionOptions()
    fixed.add_free_dimension_override_by_name("rows", 1)
    assert not is_warm(path, options=fixed)
    assert not is_warm(path, options=SessionOptions(graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL))
    with sw.config(verify=True):
        assert is_warm(path)
    monkeypatch.setattr(identity, "of_planning", identity.of_planning.__wrapped__)
    for name, other in (("_cpu", lambda: "another"), ("sources", lambda _: [b"another"]), ("host_caches", tuple)):
        monkeypatch.setattr(identity, name, other)
        assert not is_warm(path)


def test_a_users_implementation_is_never_passed_over(path, is_warm):
    is_warm(path)
    handle = sw.register("matmul", "mine:twice", lambda a, b, **_: 2 * a @ b)
    try:
        assert not is_warm(path, 2 * W)
    finally:
        handle.remove()


def flipped(content):
    at = len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("damage", [flipped, lambda x: x[:-4096], lambda x: x[8:] + x[:8], lambda x: b"", None])
@pytest.mark.parametrize("external", [False, True])
def test_a_damaged_entry_is_made_again(path, folder, is_warm, damage, external):
    is_warm(write_model(path, external=external))
    for which in range(count := len(stored(folder))):
        file = sorted(stored(folder), key=lambda each: each.stat().st_size)[which]
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
        assert [is_warm(path), is_warm(path)] == [False, True]
        assert len(stored(folder)) == count


@pytest.mark.skipif(sys.platform == "win32", reason="cannot delete a mapped file")
def test_the_cache_can_be_deleted_under_a_session(path, folder, is_warm):
    is_warm(path)
    session = InferenceSession(path)
    shutil.rmtree(folder)
    for x in (X, integers((256, 2)).T):
        assert_same(session.run(None, {"x": x})[0], x @ W)


def test_the_entry_that_was_used_longest_ago_is_evicted(path, folder, is_warm, monkeypatch):
    def size():
        return sum(each.stat().st_size for each in folder.iterdir())

    def age():
        for each in folder.iterdir():
            os.utime(each, (0, each.stat().st_mtime - 100))

    paths = [write_model(path.with_name(f"{number}.onnx"), W + number) for number in range(3)]
    is_warm(paths[0])
    monkeypatch.setattr(store, "model_bytes", size() * 5 // 2)
    starts = [age() or is_warm(paths[number], W + number) for number in (1, 0, 2, 0, 1)]
    assert starts == [False, True, False, True, False] and size() <= store.model_bytes


@pytest.mark.parametrize("obstacle", ["off", "too small", "full disk", "bytes"])
def test_nothing_is_left_where_a_model_is_not_stored(path, folder, is_warm, monkeypatch, obstacle):
    def fail(*_):
        raise OSError(28, "No space left on device")

    sw.implementations("matmul")  # which reads the environment
    monkeypatch.setattr(store, "model_bytes", {"off": 0, "too small": W.nbytes + 2000}.get(obstacle, 1 << 30))
    if obstacle == "full disk":
        monkeypatch.setattr(store, "replace", fail)
    source = path.read_bytes() if obstacle == "bytes" else path
    assert not is_warm(source) and not is_warm(source) and not stored(folder)


def test_sessions_that_start_together_store_one_copy(path, folder, is_warm):
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: InferenceSession(path).run(None, {"x": X})[0], range(8)):
            assert_same(result, X @ W)
    assert is_warm(path) and len(stored(folder)) <= 3


def test_a_session_waits_for_no_other_writer_and_saves_after_a_later_run(path, folder, is_warm):
    session = InferenceSession(path)
    with model_store.only_writer():
        session.run(None, {"x": X})
    assert not stored(folder)
    session.run(None, {"x": X})
    assert is_warm(path)


def test_what_a_killed_writer_left_is_deleted(path, folder, is_warm):
    for name in (left := ["0123.4567.data", "partial-89"]):
        (folder / name).write_bytes(b"half")
    is_warm(path)
    assert not any((folder / name).exists() for name in left)


def test_files_that_cannot_be_deleted_count_towards_the_limit(path, folder, is_warm, monkeypatch):
    """As on Windows, while a process has them mapped."""

    def refusing(path, **keywords):
        if path.name in mapped:
            raise PermissionError
        unlink(path, **keywords)

    is_warm(path)
    mapped, unlink = {each.name for each in folder.glob("*.data")}, Path.unlink
    monkeypatch.setattr(store, "model_bytes", sum(each.stat().st_size for each in stored(folder)) * 3 // 2)
    monkeypatch.setattr(Path, "unlink", refusing)
    is_warm(write_model(path, W + 1), W + 1)
    assert {each.name for each in folder.glob("*.data")} == mapped


def test_a_library_that_was_upgraded_after_its_import_shares_no_key_with_the_new_one(tmp_path, monkeypatch):
    (tmp_path / "module.py").write_text("new")
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 20)
    for imported, is_current in ((now - 10, False), (now + 10, True)):
        monkeypatch.setattr(store, "IMPORTED", imported)
        assert (list(identity.sources(tmp_path)) == [b"new"]) == is_current


@needs_vector_isa
def test_a_warm_session_logs_explains_and_obeys_settings_as_a_cold_one_does(path, is_warm, capsys):
    def observed(session):
        seen = [session.run(None, {"x": X})[0].tobytes(), str(session.explain({"x": X}))]
        for settings in ({}, {"impls": "ref"}, {"num_threads": 3}):
            with sw.config(verbose="profile_exec", verify=True, **settings):
                seen.append(session.run(None, {"x": integers((5, 256))})[0].tobytes())
            seen += [line.rpartition(",")[0] for line in capsys.readouterr().out.splitlines() if ",exec," in line]
        return seen

    cold = observed(InferenceSession(path))
    assert is_warm(path) and observed(InferenceSession(path)) == cold
    assert ["ref:any" in each for each in cold if ",exec," in str(each)] == [False, True, False]


@pytest.mark.parametrize("seed", [{}, {"seed": 1.0}])
def test_random_numbers_start_afresh(tmp_path, folder, seed):
    m = Sketch()
    onnx.save(m.model(m.RandomUniformLike(m.MatMul(m.input(X, name="x"), W), **seed)), tmp_path / "m.onnx")
    with sw.config(impls="ref"):
        draws = {InferenceSession(tmp_path / "m.onnx").run(None, {"x": X})[0].tobytes() for _ in range(3)}
    assert stored(folder) and len(draws) == (1 if seed else 3)


@pytest.mark.parametrize(("text", "size"), [("off", 0), ("1", 8 << 30), (" 1.5 GiB", 3 << 29), ("500m", 500 << 20)])
def test_the_variable_takes_a_switch_or_a_size(environment, text, size):
    environment(STRIDEWISE_MODEL_CACHE=text)
    sw.implementations("matmul")
    assert store.model_bytes == size
    environment(STRIDEWISE_MODEL_CACHE="500")
    with pytest.raises(sw.ConfigError, match="STRIDEWISE_MODEL_CACHE must be on, off, or a size"):
        sw.implementations("matmul")


SOME_FAMILIES = [name for name, each in FAMILIES.items() if each.needs == "onnxruntime" and "random" not in name][::4]


@pytest.mark.parametrize("name", SOME_FAMILIES)
def test_operators_can_be_stored_and_then_give_the_same_results(name, tmp_path, folder, caplog, monkeypatch):
    """A lowering that keeps a closure in its plan would keep every model that has it out of the cache."""

    def results():
        session = InferenceSession(tmp_path / "m.onnx")
        return [session.run(None, feed) for feed in trial.feeds]

    pytest.importorskip("onnxruntime")  # by which some families draw
    monkeypatch.setattr(model_cache, "LEAST_BYTES", 0)
    with np.errstate(all="ignore"), sw.config(impls="ref"), caplog.at_level(logging.INFO, "stridewise.onnx"):
        trial = FAMILIES[name].draw(Random(f"{name} 0"))
        onnx.save(trial.model, tmp_path / "m.onnx")
        try:
            cold = results()
        except sw.Error:
            pytest.skip("refused, which test_differential.py judges")
        warm = results()
    assert [each for each in caplog.messages if " is not " in each and "onnx.reference" not in each] == []
    pairs = [list(map(trial.compared, each, trial.feeds)) for each in (warm, cold)]
    assert difference(*pairs, trial._replace(tolerance=0, steps=0)) is None
