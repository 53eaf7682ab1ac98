"""The suite `operators`: ONNX models of one node, beside ONNX Runtime, whose results ours are checked against."""

import importlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .contest import OURS, ROUNDS, Reply, Row
from .worker import ROUND_SECONDS, median_seconds

PEER, NEEDS = "onnxruntime", ("onnx", "onnxruntime")
_TOLERANCE = 2e-4
"""Relative to the largest output. ONNX Runtime places Resize's samples in float32."""

Maker = Callable[[np.random.Generator], np.ndarray]


class Node(NamedTuple):
    op: str
    inputs: Sequence[Any]
    """A `Maker` for one that is fed, a `Weights`, the value of a constant, or None."""
    attributes: dict[str, Any]
    outputs: int = 1


class Weights(NamedTuple):
    shape: tuple[int, ...]


def _normal(*shape: int) -> Maker:
    return lambda random: random.standard_normal(shape, np.float32)


def _boxes(count: int, side: float, random: np.random.Generator) -> np.ndarray:
    """Their sides are from a fortieth to half of the image's."""
    centres, halves = random.uniform(0, side, (count, 2)), side / 80 * 20 ** random.random((count, 2))
    return np.hstack([centres - halves, centres + halves]).clip(0, side).astype(np.float32)


def _warp(*shape: int) -> Node:
    """A smooth flow."""
    plain = np.stack(np.meshgrid(np.linspace(-1, 1, shape[3]), np.linspace(-1, 1, shape[2])), -1)[None]
    return Node("GridSample", [_normal(*shape), lambda _: np.float32(plain + np.sin(5 * plain[..., ::-1]) / 20)], {})


def _roi_align(*, side: int, stride: int, boxes: int, bins: int, ratio: int) -> Node:
    inputs = _normal(1, 256, side, side), partial(_boxes, boxes, side * stride), lambda _: np.zeros(boxes, np.int64)
    sizes = {"output_height": bins, "output_width": bins, "sampling_ratio": ratio, "spatial_scale": 1 / stride}
    return Node("RoiAlign", inputs, sizes)


def _resize(shape: tuple[int, ...], size: tuple[int, int], **attributes: Any) -> Node:
    return Node("Resize", [_normal(*shape), None, None, np.array(shape[:2] + size)], attributes)


def _top_k(*shape: int, k: int) -> Node:
    return Node("TopK", [_normal(*shape), np.array([k])], {}, outputs=2)


def _suppression(*, boxes: int, objects: int, classes: int, most: int, overlap: float, floor: float) -> Node:
    """The boxes cluster around the objects. With more classes, fewer scores are high."""

    def clustered(random: np.random.Generator) -> np.ndarray:
        found = random.choice(_boxes(objects, 640, random), (1, boxes))
        return found + 8 * random.standard_normal(found.shape, np.float32)

    def scores(random: np.random.Generator) -> np.ndarray:
        return random.random((1, classes, boxes), np.float32) ** (10 * classes)

    limits = np.array([most]), np.array([overlap], "f"), np.array([floor], "f")
    return Node("NonMaxSuppression", [clustered, scores, *limits], {})


def _recurrence(op: str, *, steps: int, batch: int, width: int, hidden: int, directions: int = 1) -> Node:
    rows = {"LSTM": 4, "GRU": 3}[op] * hidden
    weights = [Weights((directions, *shape)) for shape in ((rows, width), (rows, hidden), (2 * rows,))]
    attributes = {"hidden_size": hidden, "direction": "forward" if directions == 1 else "bidirectional"}
    as_pytorch = {"linear_before_reset": 1} if op == "GRU" else {}
    return Node(op, [_normal(steps, batch, width), *weights], attributes | as_pytorch)


def _stft(*, samples: int, window: int, hop: int) -> Node:
    return Node("STFT", [_normal(1, samples, 1), np.array(hop), np.float32(np.hanning(window)), np.array(window)], {})


_AS_PYTORCH = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
CASES: dict[str, Callable[[], Node]] = {
    "grid_sample_photo": partial(_warp, 1, 3, 256, 256),
    "grid_sample_features": partial(_warp, 1, 64, 64, 64),
    "grid_sample_attention": lambda: Node("GridSample", [_normal(8, 32, 80, 80), _normal(8, 300, 4, 2)], {}),
    "roi_align_boxes": partial(_roi_align, side=50, stride=16, boxes=300, bins=7, ratio=0),
    "roi_align_masks": partial(_roi_align, side=100, stride=8, boxes=100, bins=14, ratio=2),
    "resize_pyramid": partial(_resize, (1, 128, 40, 40), (80, 80), mode="nearest", **_AS_PYTORCH),
    "resize_segmentation": partial(_resize, (1, 21, 64, 64), (512, 512), mode="linear"),
    "resize_antialiased": partial(_resize, (1, 3, 720, 1280), (224, 224), mode="linear", antialias=1),
    "top_k_vocabulary": partial(_top_k, 1, 151936, k=40),
    "top_k_detections": partial(_top_k, 1, 24000, k=300),
    "top_k_experts": partial(_top_k, 4096, 8, k=2),
    "nms_80_classes": partial(_suppression, boxes=8400, objects=40, classes=80, most=100, overlap=0.45, floor=0.25),
    "nms_proposals": partial(_suppression, boxes=6000, objects=1000, classes=1, most=1000, overlap=0.7, floor=0),
    "lstm_stream": partial(_recurrence, "LSTM", steps=100, batch=1, width=128, hidden=128),
    "lstm_text_lines": partial(_recurrence, "LSTM", steps=64, batch=16, width=512, hidden=256, directions=2),
    "gru_stream": partial(_recurrence, "GRU", steps=100, batch=1, width=64, hidden=96),
    "gru_batch": partial(_recurrence, "GRU", steps=50, batch=32, width=256, hidden=256),
    "stft_speech": partial(_stft, samples=48000, window=400, hop=160),
    "stft_music": partial(_stft, samples=220500, window=2048, hop=512),
    "dft_real_rows": lambda: Node("DFT", [_normal(256, 1024, 1)], {"onesided": 1}),
    "dft_complex_long": lambda: Node("DFT", [_normal(1, 65536, 2)], {}),
}


def _model(node: Node) -> tuple[bytes, dict[str, np.ndarray]]:
    """And its feed."""
    from onnx import helper, numpy_helper

    random, feed, constants = np.random.default_rng(0), {}, []
    names = ["" if each is None else f"x{slot}" for slot, each in enumerate(node.inputs)]
    for name, each in zip(names, node.inputs):
        if isinstance(each, Weights):
            constants.append(numpy_helper.from_array(_normal(*each.shape)(random) / each.shape[-1] ** 0.5, name))
        elif callable(each):
            feed[name] = each(random)
        elif name:
            constants.append(numpy_helper.from_array(each, name))
    results = [f"y{slot}" for slot in range(node.outputs)]
    graph = helper.make_graph(
        [helper.make_node(node.op, names, results, **node.attributes)],
        node.op,
        inputs=[
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ],
        outputs=list(map(helper.make_empty_tensor_value_info, results)),
        initializer=constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return model.SerializeToString(), feed


def _session(contender: str, model: bytes, threads: int) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    package = importlib.import_module("stridewise.onnx" if contender == OURS else contender)
    options = package.SessionOptions()
    options.intra_op_num_threads = threads
    return package.InferenceSession(model, options)


def _agrees(got: np.ndarray, expected: np.ndarray) -> bool:
    """Indices must be equal."""
    tolerance = _TOLERANCE * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    return got.shape == expected.shape and bool(np.abs(got - expected).max() <= tolerance)


def measure(name: str, threads: int) -> Row:
    """Each of the peer's sessions lasts only for its round, since its idle threads spin."""
    model, feed = _model(CASES[name]())
    ours, replies = _session(OURS, model, threads), dict[str, Reply]()
    if not all(map(_agrees, ours.run(None, feed), _session(PEER, model, threads).run(None, feed))):
        return Row("operators", name, {OURS: {"failure": f"the result is not that of {PEER}"}}, {})

    def timed(session: Any) -> float:
        return median_seconds(partial(session.run, None, feed), ROUND_SECONDS)

    rounds = [(timed(ours), timed(_session(PEER, model, threads))) for _ in range(ROUNDS)]
    for contender, seconds in zip((OURS, PEER), zip(*rounds)):
        replies[contender] = {"seconds": min(seconds)}
    steps = [step for partition in ours.explain(feed).partitions for step in partition.steps]
    replies[OURS]["impl"] = ", ".join(dict.fromkeys(step.impl for step in steps))
    return Row("operators", name, replies, {})
