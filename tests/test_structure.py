"""What keeps the code cheap to extend: one meaning for a name, and one definition for a primitive."""

import ast
import runpy
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from helpers import ROOT, run_python

SOURCES = sorted((ROOT / "stridewise").rglob("*.py"))


def test_no_class_name_has_two_meanings():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES]
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert len(names) > 200
    assert [name for name, count in names.items() if count > 1] == []


def test_each_mutant_has_one_place_in_the_code():
    mutants = runpy.run_path(str(ROOT / "scripts" / "mutants.py"))["MUTANTS"]
    counts = {each.fault: (ROOT / "stridewise" / each.file).read_text("utf-8").count(each.right) for each in mutants}
    assert set(counts.values()) == {1}, counts


def test_importing_leaves_compilers_graph_passes_and_tools_for_later():
    later = ["numba", "llvmlite", "onnx", "torch", "stridewise.onnx", "stridewise.cli", "stridewise.graph.lowering"]
    later += ["stridewise.jit.codegen", "stridewise.jit.printing", "stridewise.verbose.reading.benchdnn"]
    run_python(f"import sys, stridewise; loaded = sys.modules.keys() & {later}; assert not loaded, loaded")


def test_generated_files_are_current():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "regenerate.py"))["generated"]().items():
        assert (ROOT / path).read_text(encoding="utf-8") == text, "run `python run.py regenerate`"


@pytest.fixture
def copy(tmp_path):
    """Of the package, with a function that changes a file of it, and one that runs a program beside it."""
    package = shutil.copytree(ROOT / "stridewise", tmp_path / "stridewise")

    def change(name, new, before=""):
        path = package / name
        text = path.read_text(encoding="utf-8") if before else ""
        assert before in text
        path.write_text(text.replace(before, new + before, 1), encoding="utf-8")

    def run(program):
        head = "import numpy as np, stridewise as sw\nfrom stridewise.cli import main\nsw.set_config(verify=True)\n"
        done = subprocess.run([sys.executable, "-c", head + program], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return change, run


_USE = """
import contextlib, io, json, pickle
x = np.linspace(-3, 3, 60, dtype="float32").reshape(6, 10)
with sw.config(verbose=1), contextlib.redirect_stdout(io.StringIO()) as log:
    np.testing.assert_allclose(sw.{name}(x, post_ops=[sw.post.add(x)]), {expected} + x, atol=1e-6)
line = log.getvalue().splitlines()[-1]
assert main(["check", line]) == 0 and "{name}" in sw.schema()["operators"] and "{name}" in sw.__all__
assert sw.explain(sw.{name}, x).chosen == sw.implementations("{primitive}")[0] or not sw.implementations("pooling")[1:]
with contextlib.redirect_stdout(io.StringIO()) as report:
    assert main(["check", "--json", "{name}", "6x10"]) == 0
(checked,) = json.loads(report.getvalue())["problems"]
assert "{name}" in checked["line"] and checked["line"].endswith(",6x10")
assert "passed" in [trial["check"] for trial in checked["trials"]] or not sw.implementations("pooling")[1:]
graph = sw.Graph()
run = pickle.loads(pickle.dumps(graph.compile(sw.relu(sw.{name}(graph.input(0, "float32", ("rows", 10)))))))
np.testing.assert_allclose(run(x), np.maximum({expected}, 0), atol=1e-6)
assert [step.op for step in run.explain(x).partitions[0].steps] == ["{name} + relu"]
"""


def test_an_element_wise_operation_takes_three_files(copy):
    change, run = copy
    change("primitives/operations.py", 'Operation("cube", "eltwise_cube", "`x ** 3`."),\n    ', 'Operation("sigmoid"')
    change("reference/steps.py", '"cube": lambda x: x**3,\n    ', '"sigmoid": _sigmoid')
    change("jit/codegen/operations.py", '"cube": lambda x: x * x * x,\n    ', '"sqrt":')
    run(_USE.format(name="cube", primitive="eltwise", expected="x**3") + "sw.add(x, 1, post_ops=[sw.post.cube()])")


def test_a_primitive_takes_four_files(copy):
    change, run = copy
    change(
        "definitions/flip.py",
        """
from ..primitives.definition import Definition, Outline, TensorParameter
from ..primitives.primitive import LogFields, Primitive
from ..verbose.writing import parts

FLIP = Definition(
    "flip",
    Primitive(
        "flip",
        log=lambda problem: LogFields(parts.described(problem), parts.shapes(problem.dst)),
        readers={"flip": lambda draft: draft.set_unary(FLIP, *draft.shapes(1))},
    ),
    doc="The rows in reverse order.",
    tensors=(TensorParameter("x", "src", range(2, 3)),),
    rule=lambda x: Outline([x.desc], x.desc.shape, None, x.desc.dtype, x.desc.dtype, []),
)
""",
    )
    change(
        "reference/flip.py",
        """
from .pieces import Piece, boxes, computes, part

@computes("flip")
def flip(problem, inputs):
    return (Piece(box, part(inputs[0][::-1], box)) for box in boxes(problem.dst.shape))
""",
    )
    change(
        "jit/flip.py",
        """
from .algorithm import Algorithm
from .elementwise.plan import decline, plan_elementwise
from .views import View, epilogue_of, input_view

def plan(problem, isa, threads):
    address, (row, column), dtype = input_view(problem, 0)
    upwards = View(address + (problem.dst.shape[0] - 1) * row, (-row, column), dtype)
    return plan_elementwise(problem, upwards, epilogue_of(problem), isa, threads)

UNI = Algorithm("uni", decline, plan)
""",
    )
    change("dispatch/lists.py", "from ..jit import flip\n", "from ..jit.algorithm")
    change("dispatch/lists.py", '"flip": _list(flip.UNI),\n    ', '"binary":')
    run(_USE.format(name="flip", primitive="flip", expected="x[::-1]"))
