"""The node cases and the light models that come with the onnx package."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from node_cases import all_cases, outcome

from stridewise.onnx import InferenceSession

LIGHT = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"


def test_the_node_cases_pass_and_none_that_is_lowered_is_wrong(reference_only):
    """The counts are for the 2,228 cases of onnx 1.24, and scale with another release's."""
    outcomes = {case.name: outcome(case) for case in all_cases()}
    assert not {name: fault for name, (lowered, fault) in outcomes.items() if lowered and fault}
    passed, share = [lowered for lowered, fault in outcomes.values() if not fault], len(outcomes) / 2228
    assert len(passed) >= 2100 * share and sum(passed) >= 900 * share > 0


@pytest.mark.parametrize("name", LIGHT.split())
def test_a_light_model_runs_without_fallback(name):
    path = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / f"light_{name}.onnx"
    session = InferenceSession(path, fallback=False)
    (image,) = session.get_inputs()
    values = np.linspace(0, 1, np.prod(image.shape), endpoint=False, dtype="float32").reshape(image.shape)
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    np.testing.assert_allclose(session.run(None, {image.name: values})[0], expected, 2e-3, 1e-7, strict=True)
