"""A seeded cut of the comparison with ONNX Runtime. scripts/differential.py goes much deeper."""

import math

import pytest
from differential import FAILURES, FAMILIES, verdicts
from differential.judging import LISTED, SAME
from helpers import ROOT

MANUAL = " ".join((ROOT / "docs" / "onnx-operators.md").read_text(encoding="utf-8").split())


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_agrees_with_onnx_runtime(name, effort, reference_only):
    """On the reference, which compiles nothing. The battery holds the kernels to that."""
    pytest.importorskip("onnxruntime"), pytest.importorskip(FAMILIES[name].needs)
    found = list(verdicts(name, range(math.ceil(12 * effort * FAMILIES[name].weight))))
    assert [(seed, word, details) for seed, _, word, details in found if word in FAILURES] == []
    assert [details for _, _, word, details in found if word == LISTED and details not in MANUAL] == []
    assert any(word == SAME for _, _, word, _ in found), f"ONNX Runtime runs none: {found[0][3]}"
