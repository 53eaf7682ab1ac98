"""The battery for `roi_align` and `nms`, which have no function, and their operators beside ONNX Runtime."""

from random import Random

import numpy as np
import pytest
from battery import CANARY, bits_of
from cases import any_layout
from helpers import ALL_TARGETS, Fenced, assert_same, f32, is_vector_kernel, reals
from sized_calls import counting_plans
from sketches import Sketch, run_node, steps_of

import stridewise as sw
from stridewise.cli import main
from stridewise.definitions.nms import NMS
from stridewise.definitions.roi_align import ROI_ALIGN
from stridewise.dispatch import eager
from stridewise.dispatch.arguments import Call

WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-30, 0]


def targets(primitive):
    found = [x for x in ALL_TARGETS if x.primitive == primitive and is_vector_kernel(x.implementation.name)]
    return pytest.mark.parametrize("target", found, ids=str)


def check(target, random, definition, arrays, attributes):
    """In any layouts and against guard pages: verified on one thread, and with the same bits on three."""
    layouts = [x if x is None else any_layout(random, sw.resize, x.shape, x.dtype, may_overlap=False) for x in arrays]
    results, out = [], None
    for threads, at_end in (1, True), (3, False):
        tensors = [desc and Fenced(desc, at_end).array for desc in layouts]
        for tensor, array in zip(tensors, arrays):
            if array is not None:
                tensor[...] = array
        with target.forced(num_threads=threads, verify=at_end):
            results.append(eager.run(Call(definition, tuple(tensors), attributes, (), out and out.array)))
        assert not out or out.gaps_are_intact()
        like = results[0]
        out = Fenced(any_layout(random, sw.resize, like.shape, like.dtype, may_overlap=False), filler=CANARY)
    assert bits_of(results[0]) == bits_of(results[1])


def detections(numbers, shape, side=20.0):
    """Corners in any order. Half are whole numbers, which makes ties."""
    corners = numbers.uniform(-side / 4, side * 1.25, (*shape, 4))
    return f32(np.where(numbers.random((*shape, 1)) < 0.5, corners.round(), corners))


@targets("roi_align")
def test_roi_align_agrees_with_the_reference(target, effort):
    random, numbers = Random(str(target)), np.random.default_rng(0)
    for turn in range(effort * (3 if target.emulated else 8)):
        dtype, count = "float64" if turn % 8 == 7 else "float32", random.choice([1, 3, 12])
        x = reals((2, random.choice([1, 3, 21, 117]), random.randint(1, 12), random.randint(1, 20)), dtype)
        x[0, 0, 0, 0], boxes = random.choice(WILD[:3]), detections(numbers, (count,)).astype(dtype)
        boxes[1:2] = -3e4, 0, 5e4, 9
        bins, mode = (random.randint(1, 7), random.randint(1, 7)), "max" if turn % 3 == 2 else "avg"
        attributes = *bins, mode, random.choice([0, 0, 1, 3]), mode == "avg", random.choice([1.0, 0.3])
        check(target, random, ROI_ALIGN, [x, boxes, numbers.integers(2, size=count)], attributes)


@targets("nms")
def test_nms_agrees_with_the_reference(target, effort):
    random, numbers = Random(str(target)), np.random.default_rng(0)
    for turn in range(effort * (3 if target.emulated else 12)):
        dtype, count = "float64" if turn % 12 == 11 else "float32", random.choice([0, 1, 17, 150, 700])
        boxes, scores = detections(numbers, (2, count)), numbers.standard_normal((2, 3, count)).round(turn % 4)
        for array in (boxes, scores) if count else ():
            array.flat[numbers.integers(array.size, size=len(WILD))] = WILD
        floor = np.array(random.choice([0, -np.inf, 1, np.nan]), dtype) if turn % 2 else None
        limits = np.array(random.choice([-1, 3, 9, 40, 2**62])), np.array(random.choice([0, 0.1, 0.5, 1]), dtype), floor
        arrays = [boxes.astype(dtype), scores.astype(dtype), *limits]
        check(target, random, NMS, arrays, (random.choice([5, 1000, 1000]), turn % 4 == 2))


def on_both(m, result):
    theirs = pytest.importorskip("onnxruntime").InferenceSession(m.model(result).SerializeToString())
    return m.run(result), theirs.run(None, m.feeds)[0]


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("overlap", [0.0, 1 / 3, 0.5])
def test_the_selected_boxes_are_onnx_runtimes(centred, overlap):
    m, numbers = Sketch(), np.random.default_rng(1)
    boxes, scores = detections(numbers, (2, 900), side=8.0), f32(numbers.random((2, 3, 900)).round(2))
    boxes.flat[numbers.integers(boxes.size, size=20 * len(WILD))] = WILD
    scores.flat[numbers.integers(scores.size, size=len(WILD))] = WILD
    limits = m.input([60]), m.input([overlap]), [0.25]
    assert_same(*on_both(m, m.NonMaxSuppression(m.input(boxes), m.input(scores), *limits, center_point_box=centred)))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
def test_boxes_that_leave_the_image_are_pooled_as_in_onnx_runtime(mode, ratio):
    m, boxes = Sketch(), [[-300, -200, 400, 100], [5, 5, 5, 5], [9, 9, 2, 2], [-9, -9, -5, -5], [1, 2, 11.5, 8.5]]
    inputs = m.input(reals((2, 5, 9, 12))), m.input(f32(boxes)), m.input([0, 1, 0, 1, 1])
    result = m.RoiAlign(*inputs, mode=mode, sampling_ratio=ratio, output_height=3, output_width=2)
    np.testing.assert_allclose(*on_both(m, result), rtol=1e-5, atol=1e-6)


def test_a_huge_box_costs_no_more_than_the_image():
    """It has 2**42 samples, of which 9 by 9 fall on the image."""
    boxes = f32([[-(2**20), -(2**20), 2**20, 2**20]] * 1000)
    pooled = run_node("RoiAlign", np.ones((1, 1, 7, 7), "float32"), boxes, np.zeros(1000, np.int64))
    assert (pooled == 81 / 2**42).all()


@pytest.mark.parametrize(
    ("slot", "wild", "message"),
    [
        *[(1, each, "a box has the coordinate") for each in (np.nan, -np.inf, 1e9)],
        *[(2, each, f"a box is in image {each} of 2") for each in (-1, 2, 2**40)],
        *[(5, each, "must be from 0 to 1") for each in (np.nan, -0.5, 45)],
    ],
)
def test_a_wild_value_is_an_error_in_a_run_that_is_native(slot, wild, message):
    m, boxes = Sketch(), f32([[0, 0, 2, 2]] * 20)
    pooled = m.RoiAlign(m.input(reals((2, 3, 4, 4))), m.input(boxes), m.input(np.zeros(20, np.int64)))
    kept = m.NonMaxSuppression(m.input(boxes[None].copy()), m.input(reals((1, 1, 20))), [5], m.input([0.5]))
    session, array = m.session(pooled, kept), m.feeds[f"x{slot}"]
    expected, usual = session.run(None, m.feeds), array.flat[0]
    array.flat[0] = wild
    with pytest.raises(sw.Error, match=message):
        session.run(None, m.feeds)
    array.flat[0] = usual
    for pair in zip(session.run(None, m.feeds), expected):
        assert_same(*pair)


def test_nodes_that_read_only_constants_are_folded_and_checked():
    m, boxes = Sketch(), f32([[0, 0, 2, 2], [0, 0, 2, 3]])
    assert m.run(m.NonMaxSuppression(boxes[None], f32([[[1, 2]]]), [9], [0.5])).tolist() == [[0, 0, 1]]
    with pytest.raises(sw.Error, match="a box is in image -1 of 2"):
        m.run(m.RoiAlign(reals((2, 1, 4, 4)), boxes, [0, -1]))


def detector():
    m = Sketch()
    boxes, scores = m.input(f32(np.zeros((1, 9, 4))), (1, "n", 4)), m.input(reals((1, 2, 9)), (1, 2, "n"))
    kept = m.NonMaxSuppression(boxes, scores, [2**63 - 1], [0.5], [0.0])
    picked = m.Gather(m.Squeeze(boxes, [0]), m.Gather(kept, 2, axis=1))
    pooled = m.RoiAlign(m.input(reals((1, 8, 10, 10))), picked, m.Gather(kept, 0, axis=1), spatial_scale=0.5)
    return m.session(pooled), m.feeds


def test_a_few_plans_serve_any_number_of_boxes():
    (session, feeds), numbers = detector(), np.random.default_rng(0)
    with counting_plans() as plans:
        for count in range(60):
            feeds |= {"x0": detections(numbers, (1, count)), "x1": reals((1, 2, count), seed=count)}
            with sw.config(impls="ref:any"):
                (expected,) = session.run(None, feeds)
            np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-5, atol=1e-6)
    assert len(plans) < 20


def test_both_are_reported_and_logged_and_their_lines_replay(capfd):
    session, feeds = detector()
    impls = {step.op: step.impl for step in steps_of(session.explain(feeds))}
    assert is_vector_kernel(impls["nms"]) and is_vector_kernel(impls["roi_align"])
    with sw.config(verbose=1):
        session.run(None, feeds)
    lines = [x for x in "".join(capfd.readouterr()).splitlines() if ",nms," in x or ",roi_align," in x]
    assert [main(["check", line]) for line in lines] == [0, 0]
