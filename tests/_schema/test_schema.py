"""The published schema. Calls are generated from its JSON alone, and pages and signatures are held to it."""

import inspect
import json
import re
from operator import attrgetter

import jsonschema
import ml_dtypes  # noqa: F401  (gives NumPy the name bfloat16)
import numpy as np
import pytest
from helpers import DTYPES, ROOT, usual_dtype

import stridewise as sw
from stridewise._schema import page, run_file

DOCS = ROOT / "docs"
SCHEMA = json.loads(json.dumps(sw.schema(), allow_nan=False))
ENTRIES = {name: (attrgetter(name)(sw), entry) for name, entry in SCHEMA["operators"].items()}
ENTRIES |= {f"post.{name}": (getattr(sw.post, name), entry) for name, entry in SCHEMA["post_ops"].items()}
CANDIDATES = [None, True, -1, 0, 1, 2**31, -(2**31) - 1, 0.5, -0.5, "", "nonsense", [], [0], [1] * 4, [[1, 1, 1]], {}]

every_entry = pytest.mark.parametrize("name", ENTRIES)
every_entry_of_any_size = pytest.mark.parametrize(
    "name", [name for name in ENTRIES if name != "recurrence" and not name.startswith("backward.")]
)
"""No one rank or size suits all of the others' tensors. test_recurrent.py and test_backward.py have them."""
pytestmark = pytest.mark.usefixtures("reference_only")


def usual_rank(entry):
    return max([each["ranks"]["min"] for each in entry["tensors"]], default=0) + 1


def inputs(entry):
    return [each for each in entry["tensors"] if each["direction"] == "input"]


def valid_values(attribute, rank):
    """Some of each form that the attribute's JSON Schema allows, for tensors whose dims all have size 1."""

    def of(allowed):
        if "anyOf" in allowed:
            return [value for each in allowed["anyOf"] for value in of(each)]
        if "enum" in allowed:
            return allowed["enum"]
        if allowed["type"] == "array":
            count = allowed["maxItems"] if allowed["minItems"] == allowed["maxItems"] else rank - 2
            return [[value] * (1 if attribute["type"] == "axes" else count) for value in of(allowed["items"])]
        least = max(0, allowed.get("minimum", 0))
        others = {"null": [None], "boolean": [False, True], "string": ["abcdefgh"[:rank][::-1]]}
        return (others | {"integer": [least], "number": [least, least + 0.5]})[allowed["type"]]

    return of(attribute["allowed"])


def sample(tensor, rank, dtype):
    """Its dims have size 1, but for a grid's coordinates."""
    if tensor["name"] == "indices":
        return np.zeros((1,) * rank, dtype)
    return np.ones((1,) * (rank - 1) + (rank - 2,) if tensor["name"] == "grid" and rank > 2 else (1,) * rank, dtype)


def arguments(entry, rank=None, dtype="float32", optional=False):
    rank = usual_rank(entry) if rank is None else rank
    tensors = {
        each["name"]: sample(each, rank, next(x for x in (dtype, "float32", "int32") if x in each["dtypes"]))
        for each in inputs(entry)
        if optional or not each["optional"]
    }
    return tensors | {each["name"]: valid_values(each, rank)[0] for each in entry["attributes"] if each["required"]}


def call(name, keywords, dtype=None):
    function, entry = ENTRIES[name]
    if "primitive" in entry:
        return function(**keywords)
    x = np.ones(
        (1,) * max([np.ndim(keywords[each["name"]]) for each in inputs(entry)], default=1), dtype or usual_dtype(name)
    )
    return sw.add(x, x, post_ops=[function(**keywords)])


def accepts(name, keywords):
    try:
        return isinstance(call(name, keywords), np.ndarray)
    except sw.Error:
        return False


def test_it_covers_every_public_primitive_and_post_op():
    def takes_out(name):
        return inspect.isfunction(found := attrgetter(name)(sw)) and "out" in inspect.signature(found).parameters

    assert SCHEMA["version"] == 1
    names = [*sw.__all__, *[f"backward.{name}" for name in sw.backward.__all__]]
    assert {*SCHEMA["operators"], "eltwise"} == set(filter(takes_out, names))
    assert set(SCHEMA["post_ops"]) == set(sw.post.__all__)


def test_callers_cannot_spoil_it_and_settings_do_not_change_it():
    sw.schema()["operators"]["conv"]["attributes"][0]["allowed"]["anyOf"][0].clear()
    assert sw.schema() == SCHEMA


@every_entry
def test_the_signature_agrees(name):
    function, entry = ENTRIES[name]
    empty = inspect.Parameter.empty
    expected = {each["name"]: None if each["optional"] else empty for each in entry["tensors"]}
    expected |= {each["name"]: empty if each["required"] else each["default"] for each in entry["attributes"]}
    expected |= {"post_ops": ()} if entry.get("takes_post_ops") else {}
    parameters = inspect.signature(function).parameters
    assert {key: each.default for key, each in parameters.items()} == expected
    tensors = [each["name"] for each in inputs(entry)]
    assert [key for key in parameters if key in tensors] == tensors


@every_entry_of_any_size
def test_ranks(name):
    entry = ENTRIES[name][1]
    for tensor in inputs(entry):
        least, most = tensor["ranks"]["min"], tensor["ranks"]["max"]
        for rank in {least - 1, most + 1} - {-1}:
            wrong = arguments(entry, optional=True) | {tensor["name"]: np.ones((1,) * rank, usual_dtype(name))}
            with pytest.raises(sw.Error, match="rank"):
                call(name, wrong)
        lowest = max(each["ranks"]["min"] for each in entry["tensors"])
        dtype = "int32" if tensor["name"] == "indices" else usual_dtype(name)
        assert accepts(name, arguments(entry, lowest) | {tensor["name"]: sample(tensor, least, dtype)})
        given = arguments(entry, most, optional=True)
        if name == "take":  # whose result has the dims of both
            given = arguments(entry, 1) | {tensor["name"]: given[tensor["name"]]}
        assert accepts(name, given)


@every_entry_of_any_size
def test_dtypes(name):
    entry = ENTRIES[name][1]
    for tensor in inputs(entry):
        for dtype in DTYPES:
            mixed = arguments(entry, optional=True) | {tensor["name"]: sample(tensor, usual_rank(entry), dtype)}
            alike = dtype in tensor["dtypes"] and arguments(entry, dtype=dtype, optional=True)
            assert (accepts(name, mixed) or (alike and accepts(name, alike))) == (dtype in tensor["dtypes"]), dtype


@every_entry_of_any_size
def test_optional_and_quantized_tensors(name):
    entry = ENTRIES[name][1]
    for tensor in inputs(entry):
        given = arguments(entry, optional=True)
        assert accepts(name, given | {tensor["name"]: None}) == tensor["optional"]
        if "primitive" in entry:
            quantized = sw.Quantized(given[tensor["name"]].astype("int8"), 0.5)
            assert accepts(name, given | {tensor["name"]: quantized}) == tensor["quantizable"]


@every_entry_of_any_size
def test_attributes(name):
    entry = ENTRIES[name][1]
    fields = {each["name"] for each in entry["tensors"] + entry["attributes"]} | {"x"}
    for attribute in entry["attributes"]:
        key, validator = attribute["name"], jsonschema.Draft202012Validator(attribute["allowed"])
        assert set(attribute["type_from"]) <= fields
        assert attribute["required"] or validator.is_valid(attribute["default"])
        given = arguments(entry) | ({"out_dtype": "int8"} if key.startswith("out_") else {})
        for value in valid_values(attribute, usual_rank(entry)):
            typed = arguments(entry, dtype=usual_dtype(value)) if name == "binary" else given
            assert validator.is_valid(value) and accepts(name, typed | {key: value}), (key, value)
        for value in CANDIDATES:
            same_in_python = value is True or (attribute["type"] == "boolean" and value in (0, 1))
            if not validator.is_valid(value) and not same_in_python:
                with pytest.raises(sw.Error, match=key):
                    call(name, given | {key: value})


def test_implementations_are_those_that_dispatch_knows():
    with sw.config(impls=""):
        for entry in SCHEMA["operators"].values():
            here = sw.implementations(entry["primitive"])
            assert here == [name for name in entry["implementations"] if name in here]
            assert entry["implementations"][-1] == "ref:any"


def test_the_reference_page_is_up_to_date():
    expected = page.page(SCHEMA)
    assert (DOCS / "operators.md").read_text("utf-8") == expected, "stridewise schema --markdown > docs/operators.md"


def test_signatures_in_the_manual_agree():
    shown = re.findall(r"`(\w+)\(([^`]*)\)`", (DOCS / "primitives.md").read_text("utf-8").partition("## Tensors")[0])
    defaults = [(name, *pair) for name, text in shown for pair in re.findall(r"(\w+)=([^,]+)", text) if name in ENTRIES]
    assert len(defaults) > 40
    for name, key, text in defaults:
        assert inspect.signature(ENTRIES[name][0]).parameters[key].default == eval(text), (name, key)


def test_the_json_schema_of_run_files_agrees_with_their_reader():
    published = run_file.json_schema()
    validator = jsonschema.Draft202012Validator(published)

    def agreed(operator):
        document = {"operators": {"it": operator}, "commands": []}
        try:
            read = bool(run_file.RUN_FILE.read(document, "$"))
        except sw.Error:
            read = False
        assert validator.is_valid(document) == read, operator
        return read

    for name, entry in SCHEMA["operators"].items():
        attributes = {each["name"]: valid_values(each, 3)[-1] for each in entry["attributes"]}
        assert agreed({"op": name.upper(), "attributes": attributes, "tensors": {"out": {"dtype": "Float32"}}})
        assert not agreed({"op": name, "attributes": attributes | {"strides": 1}})
        fused = {"op": name, "attributes": attributes, "post_ops": [{"op": "clip", "high": 6}]}
        assert agreed(fused) == entry["takes_post_ops"]
    for name, key in [("conv", "padding"), ("conv", "out_dtype"), ("gemm", "trans_a"), ("layer_norm", "eps")]:
        assert {agreed({"op": name, "attributes": {key: value}}) for value in [*CANDIDATES, 2.0, "f4"]} == {True, False}
    assert not agreed({"op": "max_pool"})


def test_a_scale_cannot_be_nan():
    with pytest.raises(ValueError, match="scale must not be NaN"):
        sw.Quantized(np.ones((2, 2), "int8"), [1, np.nan], axis=0)
