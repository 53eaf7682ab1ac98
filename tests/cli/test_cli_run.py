"""`stridewise run` on run files."""

import copy
import json
import re
from pathlib import Path
from random import Random

import jsonschema
import numpy as np
import pytest
from command_line import SAVINGS, stridewise
from helpers import BFLOAT16, ROOT, assert_same, f32, usual_dtype

import stridewise as sw
from stridewise._schema.run_file import json_schema
from stridewise.cli import files

EXAMPLES = {
    "zero_stride": [[1, 1, 1], [4, 4, 4]],
    "gemm_without_c": [[13, 16]],
    "conv_without_bias": [[[[35, 45], [65, 75]]]],
}
LAYER = {
    "version": 1,
    "resources": {
        "x": {"shape": [2, 3], "range": {"start": -1, "step": 0.5}},
        "w": {"dtype": "int8", "values": [[1, 2], [3, 4], [5, 6]]},
        "skip": {"shape": [4], "random": {"seed": 3, "low": 1, "high": 1}},
        "y": {"shape": [2, 4], "fill": "nan"},
    },
    "operators": {
        "layer": {
            "op": "gemm",
            "attributes": {"alpha": 2},
            "tensors": {
                "b": {"constant": True, "quantized": {"scale": [0.5, 1], "axis": 1}},
                "residual": {"shape": [2], "strides": [-2], "offset": 3},
                "out": {"shape": [2, 2], "dtype": "float32", "strides": [4, 2]},
            },
            "post_ops": [{"op": "subtract", "tensor": "residual", "reverse": True}, {"op": "clip", "high": 5}],
        }
    },
    "commands": [
        {"command": "write", "resource": "x", "file": "x.npy"},
        {"command": "dispatch", "operator": "layer", "bindings": {"a": "x", "b": "w", "residual": "skip", "out": "y"}},
        {"command": "compare", "resource": "y", "values": [[3.5, "nan", 5, "nan"], [-10, "nan", -27, "nan"]]},
        {"command": "print", "resource": "y"},
        {"command": "write", "resource": "y", "file": "y.npy"},
    ],
}


@pytest.fixture
def run(tmp_path):
    def run(content, *options):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "it.json").write_bytes(text.encode())
        return stridewise("run", tmp_path / "it.json", *options)

    return run


def changed(path, value, document=LAYER):
    """A copy with the value at a dotted path replaced, or removed for `...`."""
    document = holder = copy.deepcopy(document)
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    for key in parents:
        holder = holder[key]
    if value is ...:
        del holder[last]
    else:
        holder[last] = value
    return document


@pytest.mark.parametrize("mode", ["alone", "graph"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples(name, mode):
    outcome = stridewise("run", ROOT / f"examples/run/{name}.json", "--json", "--mode", mode)
    dispatched, printed, compared, *_ = outcome.document["commands"]
    assert (outcome.status, printed["values"], compared["passed"], dispatched["mode"]) == (
        0,
        EXAMPLES[name],
        True,
        mode,
    )
    assert (dispatched["implementation"] == "ref:any") == ((name, mode) == ("zero_stride", "alone"))


def test_the_json_schema_takes_the_examples_and_the_manuals_file_runs(run):
    schema = json_schema()
    jsonschema.Draft202012Validator.check_schema(schema["$defs"]["descriptor"])
    (shown,) = re.findall(r"(?s)```json\n(.*?)```", (ROOT / "docs/cli.md").read_text("utf-8"))
    texts = [shown, json.dumps(LAYER), *[path.read_text() for path in (ROOT / "examples/run").iterdir()]]
    for text in texts:
        jsonschema.Draft202012Validator(schema).validate(json.loads(text))
    assert run(shown).status == 0


@pytest.mark.parametrize("mode", ["alone", "graph"])
def test_descriptors_post_ops_and_writing(mode, run, tmp_path):
    outcome = run(LAYER, "--json", f"--mode={mode}")
    assert outcome.status == 0, outcome
    assert outcome.document["commands"][3]["values"][0] == [3.5, "nan", 5, "nan"]
    assert_same(np.load(tmp_path / "y.npy")[:, ::2], f32([[3.5, 5], [-10, -27]]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["it.json", "x.npy", "y.npy"]


@pytest.mark.usefixtures("reference_only")
@pytest.mark.parametrize("mode", ["alone", "graph"])
def test_every_operator_in_the_schema_can_be_dispatched(mode, run, tmp_path):
    arrays = {"float32": f32([[[[0.75]]]]), "above_one": f32([[[[1.5]]]]), "int32": np.int32([[[[5]]]])}
    arrays |= {"grid": f32([[[[0.5, -0.25]]]]), "indices": np.int32([-1])}
    arrays |= {"sequence": f32([[[0.5]]]), "w_ih": f32([[1], [2], [3], [4]]), "w_hh": f32([[4], [3], [2], [1]])}
    operators, commands, expected = {}, [], {}
    for name, entry in sw.schema()["operators"].items():
        if name.startswith("backward."):  # they need shapes that fit, which test_backward.py has
            continue
        attributes = {
            each["name"]: each["allowed"].get("enum", [1])[0] for each in entry["attributes"] if each["required"]
        }
        tensors = [each["name"] for each in entry["tensors"] if not each["optional"]]
        operators[name] = {"op": name, "attributes": attributes}
        x = {"arccosh": "above_one", "recurrence": "sequence"}.get(name) or usual_dtype(name)
        bound = {each: each if each in arrays else x for each in tensors}
        commands += [{"command": "dispatch", "operator": name, "bindings": bound | {"out": "y"}}]
        commands += [{"command": "print", "resource": "y"}]
        expected[name] = getattr(sw, name)(**{each: arrays[key] for each, key in bound.items()}, **attributes).tolist()
    resources = {key: {"values": x.tolist(), "dtype": x.dtype.name} for key, x in arrays.items()}
    document = {"resources": resources, "operators": operators, "commands": commands}
    outcome = run(document, "--json", f"--mode={mode}")
    assert outcome.status == 0, outcome
    assert dict(zip(operators, [each["values"] for each in outcome.document["commands"][1::2]])) == expected


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        ({"shape": [2]}, f32([0, 0])),
        ({"values": 3, "dtype": "INT8"}, np.array(3, "int8")),
        ({"values": [1, 2, 3, 4], "shape": [2.0, 2]}, f32([[1, 2], [3, 4]])),
        ({"values": [[], []]}, f32([[], []])),
        ({"values": ["-inf", "NaN", 3.4028235e38]}, f32([-np.inf, np.nan, 3.4028235e38])),
        ({"values": [2**64 - 1, 2.0], "dtype": "uint64"}, np.array([2**64 - 1, 2], "uint64")),
        ({"values": ["1+2j", 3], "dtype": "complex64"}, np.array([1 + 2j, 3], "complex64")),
        ({"fill": True, "shape": [2], "dtype": "bool"}, np.ones(2, bool)),
        ({"range": {"start": 2**62 + 1, "step": -2}, "shape": [2], "dtype": "int64"}, 2**62 + np.array([1, -1])),
        ({"random": {"seed": 5}, "shape": [3]}, f32(np.random.RandomState(5).uniform(-1, 1, 3))),
        ({"random": {"low": 255, "high": 255}, "shape": [2], "dtype": "uint8"}, np.full(2, 255, "uint8")),
        ({"file": "swapped.npy"}, f32([[1, 3], [2, 4]])),
        ({"file": "bfloat16.npy", "shape": [1, 2]}, np.ones((1, 2), BFLOAT16)),
    ],
)
def test_resources(resource, expected, run, tmp_path):
    np.save(tmp_path / "swapped.npy", np.array([[1, 2], [3, 4]], ">f4").T)
    np.save(tmp_path / "bfloat16.npy", np.ones(2, BFLOAT16))
    commands = [{"command": "print", "resource": "it"}, {"command": "write", "resource": "it", "file": "it.npy"}]
    assert run({"resources": {"it": resource}, "commands": commands}, "--json").document["failed"] == 0
    assert_same(files.read_npy(tmp_path / "it.npy", files.Budget()), expected)


@pytest.mark.parametrize(
    ("dtype", "got", "comparison", "passes"),
    [
        ("float32", [1, "nan", "inf"], {"values": [1.000001, "nan", "inf"]}, True),
        ("float32", [1, 2], {"values": [1, 2.001]}, False),
        ("float32", [1, 2], {"values": [1, 2.001], "atol": 0.01}, True),
        ("float32", [1, "nan"], {"values": 1}, False),
        ("float32", [[1, 2]], {"values": [[1], [2]]}, False),
        ("int64", [2**62], {"values": [2**62 + 1]}, False),
        ("uint8", [4], {"values": [5], "atol": 1}, True),
    ],
)
def test_a_failed_comparison_is_status_1(dtype, got, comparison, passes, run):
    commands = [{"command": "compare", "resource": "it", **comparison}]
    status, out, _ = run({"resources": {"it": {"dtype": dtype, "values": got}}, "commands": commands})
    assert (status, "FAILED" in out) == (0 if passes else 1, not passes)


def shouted(text):
    return re.sub(r'("(?:op|dtype|command)": )("\w+")', lambda found: found[1] + found[2].upper(), text)


@pytest.mark.parametrize("saved", [*SAVINGS.values(), shouted], ids=[*SAVINGS, "upper case"])
def test_how_it_was_saved_changes_nothing(saved, run):
    text = json.dumps(LAYER, indent=1) + "\n"
    assert run(saved(text)) == run(text)


OPERATOR = "operators.layer"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 2, "$.version: this release reads run files of version 1, not 2"),
        ("resource", {}, "$.resource: unknown field 'resource' (did you mean 'resources'?)"),
        ("commands", ..., "$: the field 'commands' is missing"),
        ("resources.x.dtype", "flaot32", "$.resources.x.dtype: unknown dtype 'flaot32' (did you mean 'float32'?)"),
        ("resources.x.shape", [2, -3], "$.resources.x.shape[1]: "),
        ("resources.x.shape", [2**20, 2**20], "the limit is 2 GiB"),
        ("resources.x.shape", [1] * 33, "the limit is 32"),
        ("resources.x.shape", ..., "$.resources.x: the field 'shape' is missing"),
        ("resources.x.fill", 1, "only one of fill and range"),
        ("resources.w.values.1.0", 128, "$.resources.w.values[1][0]: int8 holds whole numbers from -128 to 127"),
        ("resources.w.values.1.0", 0.5, "$.resources.w.values[1][0]: int8 holds whole numbers"),
        ("resources.w.values.2", [1], "$.resources.w.values[2]: expected an array of 2 entries"),
        ("resources.w.shape", [2, 3], "values of shape (3, 2) do not fit the shape (2, 3)"),
        ("resources.y.fill", 1e39, "too large for float32"),
        ("resources.y", {"file": "absent.npy"}, "$.resources.y.file: "),
        (f"{OPERATOR}.op", "gemn", "$.operators.layer.op: unknown op 'gemn' (did you mean 'gemm'?)"),
        (f"{OPERATOR}.attributes.transA", True, "attributes.transA: unknown field 'transA' (did you mean 'trans_a'?)"),
        (f"{OPERATOR}.attributes.alpha", "2", "attributes.alpha: alpha must be a number"),
        (f"{OPERATOR}.post_ops.1.op", "__import__", "post_ops[1].op: unknown op"),
        (f"{OPERATOR}.tensors.residul", {}, "did you mean 'residual'"),
        (f"{OPERATOR}.tensors.residual.offset", 1, "$.commands[1].bindings.residual: shape (2,) with strides (-2,)"),
        (f"{OPERATOR}.tensors.out.strides", [4, 4], "reaches elements 0 to 8, but the resource 'y' has 8"),
        (f"{OPERATOR}.tensors.out.strides", [0, 1], "overlaps itself"),
        (f"{OPERATOR}.tensors.out.dtype", "int32", "the resource 'y' has float32"),
        (f"{OPERATOR}.tensors.a", {"shape": [2**20, 2**20], "strides": [0, 0]}, "the limit is 2 GiB"),
        (f"{OPERATOR}.tensors.a", {"shape": [3, 2]}, "$.commands[1]: a of shape (3, 2) cannot multiply b"),
        ("commands.1.operator", "lair", "$.commands[1].operator: unknown operator 'lair' (did you mean 'layer'?)"),
        ("commands.1.bindings.b", ..., "$.commands[1].bindings: the tensor 'b' is not bound"),
        ("commands.1.bindings.residual", "skpi", "did you mean 'skip'"),
        ("commands.2.with", "x", "give either"),
        ("commands.3.command", "pirnt", "did you mean 'print'"),
        ("commands.4.file", "../y.npy", "$.commands[4].file: '../y.npy' is outside"),
        ("commands.4.file", "it.json", "must end in .npy"),
        ("commands.4.file", "absent/y.npy", "there is no folder"),
    ],
)
def test_a_bad_file_gets_its_place_and_cause_and_touches_nothing(path, value, message, run, tmp_path):
    (tmp_path / "x.npy").write_text("precious")
    run(changed(path, value)).refused("it.json: $", message)
    assert (tmp_path / "x.npy").read_text() == "precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["it.json", "x.npy"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1"),
        ('{\n"commands": [],\n}', "not valid JSON"),
        ("[]", "$: expected an object, not an array"),
        ('{"resources": {"a": {}, "a": {}}}', "$.resources.a: this name is given twice"),
        ("[" * 50 + "]" * 50, "deeper than the limit of 40"),
        ("[" * 200_000, "deeper than the limit of 40"),
        ("9" * 5000, "digits"),
        (" " * (files.MAX_TEXT_BYTES + 1), "larger than the limit of 16 MiB"),
    ],
    ids=range(8),
)
def test_bad_json(text, message, run):
    run(text).refused(message)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled_and_a_header_cannot_claim_memory(run, tmp_path):
    document = {"resources": {"it": {"file": "it.npy"}}, "commands": []}
    np.save(tmp_path / "it.npy", np.array([Trap(tmp_path / "sprung")]))
    run(document).refused("pickled objects")
    assert not (tmp_path / "sprung").exists()
    for shape, cause in [((2**40,), "the limit is 2 GiB"), ((9,), "cannot be read")]:
        with open(tmp_path / "it.npy", "wb") as stream:
            np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
        run(document).refused(cause)


def paths_in(value, prefix=""):
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
        yield f"{prefix}{key}", entry
        if isinstance(entry, dict | list):
            yield from paths_in(entry, f"{prefix}{key}.")


@pytest.mark.usefixtures("reference_only")
def test_damaged_files_never_crash(run, effort):
    random, statuses = Random(0), set()
    paths, values = zip(*paths_in(LAYER))
    odd = [
        ...,
        None,
        True,
        0,
        -1,
        2,
        0.5,
        1e308,
        10**400,
        float("nan"),
        "",
        "\0",
        "\ud800",
        "bool",
        "complex64",
        [],
        {},
    ]
    for _ in range(200 * effort):
        path, value = random.choice(paths), random.choice(random.choice([odd, values]))
        try:
            statuses.add(run(changed(path, value), "--json").status)
        except Exception as error:
            error.add_note(f"{path} = {value!r}")
            raise
    assert statuses == {0, 1, 2}
