"""The node cases and the light models that come with the onnx package."""

import math
import random
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from differential.judging import SAME, Trial, verdict
from helpers import ROOT, needs_vector_isa
from node_cases import all_cases, check, draws, expects_noise, is_disputed, may_fail, outcome, value_of
from onnx.reference import ReferenceEvaluator

import stridewise as sw
from stridewise.graph.trusted import BY_NODE_CASES
from stridewise.onnx import InferenceSession

LIGHT = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
CLAIM = r"Of the ([\d,]+) node cases in onnx ([\d.]+), \*\*([\d,]+) pass, and ([\d,]+) with `fallback=False`"


@pytest.fixture(scope="module")
def outcomes():
    """Each node case's outcome on the reference, which compiles nothing."""
    with sw.config(impls="ref"):
        return {case.name: outcome(case) for case in all_cases()}


@pytest.fixture(scope="module")
def published():
    """The release of onnx that the manual names, and its counts."""
    page = " ".join((ROOT / "docs" / "graphs.md").read_text(encoding="utf-8").split())
    cases, version, passing, lowered = (each.replace(",", "") for each in re.search(CLAIM, page).groups())
    return release(version), {"cases": int(cases), "passing": int(passing), "lowered": int(lowered)}


def release(version):
    return tuple(map(int, version.split(".")[:2]))


def test_no_node_case_that_is_lowered_is_wrong(outcomes, published):
    if release(onnx.__version__) < published[0]:
        pytest.skip("older releases expect other results for some cases, such as Attention's")
    wrong = {name: fault for name, (lowered, fault) in outcomes.items() if lowered and fault}
    assert not {name: fault for name, fault in wrong.items() if not may_fail(name)}


def test_a_case_that_expects_noise_gets_the_exact_transform():
    cases = [each for each in all_cases() if expects_noise(each.name)]
    assert cases
    for case in cases:
        inputs, names = case.data_sets[0][0], [each.name for each in case.model.graph.input]
        exact = np.fft.ifft(inputs[0].astype(float).view(complex), axis=1).view(float)
        np.testing.assert_allclose(InferenceSession(case.model).run(None, dict(zip(names, inputs)))[0], exact, 0, 1e-5)


def test_a_disputed_case_gets_onnx_runtimes_result():
    pytest.importorskip("onnxruntime")
    for case in [each for each in all_cases() if is_disputed(each.name)]:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.ir_version = 10
        assert verdict(Trial(model, [{"x": case.data_sets[0][0][0]}])) == (SAME, "")


@pytest.mark.parametrize("op", BY_NODE_CASES)
def test_the_node_cases_cover_what_onnx_reference_is_trusted_with_on_their_word(op, outcomes, published):
    if release(onnx.__version__) != published[0]:
        pytest.skip("other releases have other cases")
    trust, attributes = BY_NODE_CASES[op], set()
    for case in [each for each in all_cases() if [node.op_type for node in each.model.graph.node] == [op]]:
        (node,), opsets = case.model.graph.node, {each.domain: each.version for each in case.model.opset_import}
        if onnx.defs.get_schema(op, opsets[node.domain], node.domain).since_version in trust.versions:
            fault = outcomes[case.name][1]
            assert not fault or "Pillow must be installed" in fault
            attributes |= {each.name for each in node.attribute} | {None}
            if not node.domain and op != "ImageDecoder":  # a session may have expanded it
                for inputs, expected in case.data_sets:
                    feed = dict(zip([each.name for each in case.model.graph.input], map(value_of, inputs)))
                    check(ReferenceEvaluator(case.model).run(None, feed), value_of(list(expected)), case)
    assert attributes >= {None, *trust.attributes}


def test_as_many_node_cases_pass_as_the_manual_says(outcomes, published):
    """The manual counts ImageDecoder's cases, which `onnx.reference` runs only if Pillow is installed."""
    version, counts = published
    passed = [
        lowered
        for name, (lowered, fault) in outcomes.items()
        if not draws(name) and (not fault or "Pillow must be installed" in fault)
    ]
    found = {"cases": len(outcomes), "passing": len(passed), "lowered": sum(passed)}
    if release(onnx.__version__) == version:
        assert found == counts
    else:  # other releases have other cases, of which nearly the same share must pass
        for count in ("passing", "lowered"):
            assert found[count] / found["cases"] >= counts[count] / counts["cases"] - 0.07


@needs_vector_isa
def test_a_sample_of_the_node_cases_passes_on_the_kernels(outcomes, log):
    """`scripts/node_cases.py` runs them all."""
    lowered = sorted((case for case in all_cases() if outcomes[case.name] == (True, None)), key=lambda case: case.name)
    with sw.config(verbose="profile_exec"):
        faults = {case.name: outcome(case)[1] for case in random.Random(0).sample(lowered, 150)}
    assert not {name: fault for name, fault in faults.items() if fault}
    on_kernels = {found[1] for line in log() if (found := re.search(r",exec,cpu,(\w+),jit:", line))}
    assert len(on_kernels) >= 6, "the sample should reach the kernels of many primitives"


def with_seeded_weights(name):
    """A light model with random weights, and with its logits as the first output.

    As shipped, its weights are ConstantOfShape nodes. Every class then gets the same score, whatever a Conv computes.
    """
    model = onnx.load(Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / f"light_{name}.onnx")
    graph, generator = model.graph, np.random.default_rng(0)
    stored = {each.name: each for each in graph.initializer}
    readers = {value: (node, place) for node in graph.node for place, value in enumerate(node.input)}
    for node in [each for each in graph.node if each.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(stored[node.input[0]]).tolist()
        reader, place = readers[node.output[0]]
        if reader.op_type in ("Unsqueeze", "Reshape"):
            reader, place = readers[reader.output[0]]
        values = generator.random(shape, np.float32)
        values -= 0.5
        if len(shape) > 1:  # He's variance, 2 / fan-in, carries the image through all the layers
            values *= math.sqrt(24 / (math.prod(shape[1:]) if reader.op_type == "Conv" else shape[-1]))
        elif reader.op_type == "Mul" or (reader.op_type == "BatchNormalization" and place in (1, 4)):
            values += 1  # a scale or a variance
        else:
            values *= 0.2  # a bias or a mean
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.output.insert(
            0, onnx.helper.make_tensor_value_info(graph.node[-1].input[0], onnx.TensorProto.FLOAT, None)
        )
    model.ir_version = 4  # from which an initializer need not be listed as an input
    return model.SerializeToString()


@pytest.mark.parametrize("name", LIGHT.split())
def test_a_light_model_agrees_with_onnx_runtime_and_needs_no_fallback(name):
    onnxruntime = pytest.importorskip("onnxruntime")  # which the run under Wine does not install
    model = with_seeded_weights(name)
    session = InferenceSession(model, fallback=False)
    (image,) = session.get_inputs()
    feeds = {image.name: np.random.default_rng(1).standard_normal(image.shape, np.float32)}
    results = session.run(None, feeds)
    del session  # VGG's weights take over a gigabyte in each runtime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3  # the stored shapes are now unused
    expected = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds)
    assert len(np.unique(expected[0])) > 400, "the classes should differ"
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-4 * np.ptp(wanted), strict=True)
