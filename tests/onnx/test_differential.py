"""A seeded cut of the comparison with ONNX Runtime. scripts/differential.py goes much deeper."""

import math
from random import Random

import numpy as np
import onnx
import pytest
from differential import FAILURES, FAMILIES, verdicts
from differential.judging import LISTED, SAME
from differential.standard.drawing import RECIPES, versions
from helpers import ROOT

from stridewise.graph.trusted import BY_NODE_CASES, COMPARED
from stridewise.onnx.files import nodes_within

MANUAL = " ".join((ROOT / "docs" / "onnx-operators.md").read_text(encoding="utf-8").split())
NOT_IN_ONNX_RUNTIME = "DequantizePacked Expm1 GeGLU GroupedMatMul ImageDecoder Log1p LogCumSumExp Pack SwiGLU Unpack"
"""It runs no version of these, so only the node cases judge them."""
UNRUNNABLE = {("Bernoulli", 22)}
"""It expands this into an operator that it lacks."""


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_agrees_with_onnx_runtime(name, effort, reference_only):
    """On the reference, which compiles nothing. The battery holds the kernels to that."""
    pytest.importorskip("onnxruntime"), pytest.importorskip(FAMILIES[name].needs)
    usual = 12 if FAMILIES[name].needs == "onnxruntime" else 4  # the others export or train a model for each
    found = list(verdicts(name, range(math.ceil(usual * effort * FAMILIES[name].weight))))
    assert [(seed, word, details) for seed, _, word, details in found if word in FAILURES] == []
    assert [details for _, _, word, details in found if word == LISTED and details not in MANUAL] == []
    assert any(word == SAME for _, _, word, _ in found), f"ONNX Runtime runs none: {found[0][3]}"


def drawn(name, count):
    """Each node of the default domain in a family's models, with the version of its operator."""
    for seed in range(count):
        with np.errstate(all="ignore"):
            model = FAMILIES[name].draw(Random(f"{name} {seed}")).model
        opset = next(each.version for each in model.opset_import if not each.domain)
        for node in nodes_within(model.graph.node):
            if not node.domain:
                yield node, onnx.defs.get_schema(node.op_type, opset).since_version


def test_every_standard_operator_is_drawn_at_every_version_that_onnx_runtime_runs():
    """A recipe draws from those versions by itself."""
    pytest.importorskip("onnxruntime")
    ops = {each.name for each in onnx.defs.get_all_schemas() if not each.domain} - {*NOT_IN_ONNX_RUNTIME.split()}
    others = ["If, Loop and Scan at each version", "Scan in opset 8", "sequences", "random numbers", *ops & {*FAMILIES}]
    found = {(node.op_type, version) for name in others if name not in RECIPES for node, version in drawn(name, 80)}
    assert not {op for op in ops if not versions(op)}
    assert {(op, version) for op in ops - {*RECIPES} for version in versions(op)} - found - UNRUNNABLE == set()


@pytest.mark.parametrize("op", COMPARED)
def test_onnx_reference_is_compared_at_every_version_and_attribute_that_it_is_trusted_with(op):
    pytest.importorskip("onnxruntime")
    if not onnx.defs.has(op) or onnx.defs.get_schema(op).since_version < max(COMPARED[op].versions):
        pytest.skip("this release of onnx is too old")
    nodes = [(node, version) for node, version in drawn(f"reference {op}", 60) if node.op_type == op]
    assert {version for _, version in nodes} >= {*COMPARED[op].versions}
    assert {each.name for node, _ in nodes for each in node.attribute} >= {*COMPARED[op].attributes}


def test_the_node_cases_vouch_only_for_what_onnx_runtime_lacks():
    pytest.importorskip("onnxruntime")
    assert not [op for op, trust in BY_NODE_CASES.items() if op in RECIPES and {*trust.versions} & {*versions(op)}]
