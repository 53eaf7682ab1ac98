"""Runs one model on both runtimes, and says how they compare."""

import logging
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
import onnx

import stridewise as sw
import stridewise.onnx as ours

SAME, LISTED, NO_ORACLE = "same", "listed difference", "refused by ONNX Runtime"
REFUSED, DIFFERENT, CRASHED = FAILURES = "refused by us alone", "different", "not one of our errors"


class Trial(NamedTuple):
    model: onnx.ModelProto
    feeds: list[dict]
    """One session runs them in turn."""
    tolerance: float = 1e-4
    """For floats, as a share of the element's size plus the output's typical size. 16-bit ones get their rounding."""
    steps: int = 0
    """By how much an integer may be off, as a quantized value can where rounding is close."""
    listed: str = ""
    """If ONNX Runtime is known to differ or we refuse: words from the entry in the manual's list of differences."""
    compared: Callable = lambda outputs, feed: outputs
    """Gives the parts of the outputs that are defined."""
    opened: Callable = lambda model: ours.InferenceSession(model.SerializeToString())
    """Gives what runs it on our side."""


class Family(NamedTuple):
    group: str
    """Under which it is counted in the manual."""
    draw: Callable[[Random], Trial]
    weight: float
    """Its share of the trials, beside a usual family's."""
    needs: str
    """A package without which it is left out."""


FAMILIES = {}


def family(group, name=None, weight=1.0, needs="onnxruntime"):
    def register(draw):
        assert (name or draw.__name__) not in FAMILIES
        FAMILIES[name or draw.__name__] = Family(group, draw, weight, needs)
        return draw

    return register


def difference(got, expected, trial):
    """None if they agree."""
    if isinstance(expected, dict):
        if not isinstance(got, dict) or list(got) != list(expected):
            return f"{got!r}, not {expected!r}"
        return difference(np.array(list(got.values())), np.array(list(expected.values())), trial)
    if not isinstance(expected, np.ndarray):
        if type(got) is not type(expected) or len(got or ()) != len(expected or ()):
            return f"{got!r:.200}, not {expected!r:.200}"
        found = (difference(*pair, trial) for pair in zip(got or (), expected or ()))
        return next((f"[{index}] {each}" for index, each in enumerate(found) if each), None)
    if not isinstance(got, np.ndarray) or (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{getattr(got, 'dtype', type(got))} {np.shape(got)}, not {expected.dtype} {expected.shape}"
    if expected.dtype.kind == "f":
        wanted, share = expected.astype(float), trial.tolerance + 2 * np.finfo(expected.dtype).eps
        sizes = abs(wanted[np.isfinite(wanted)])
        wrong = ~np.isclose(got, wanted, share, share * (np.quantile(sizes, 0.75) if sizes.size else 0) + 1e-7, True)
    else:
        wrong = abs(got.astype(object) - expected.astype(object)) > trial.steps if trial.steps else got != expected
    if not np.any(wrong):
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{np.sum(wrong)} of {got.size} differ; at {at}: {got[at]!r}, not {expected[at]!r}"


def _expected(trial):
    """Without its optimisations, which change some results."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = onnxruntime.GraphOptimizationLevel(0), 1
    session = onnxruntime.InferenceSession(trial.model.SerializeToString(), options, ["CPUExecutionProvider"])
    return [session.run(None, feed) for feed in trial.feeds]


def verdict(trial):
    """One of the words above, and the details."""
    expected = results = None
    try:
        expected = _expected(trial)
    except Exception as error:
        theirs = str(error)
    try:
        session = trial.opened(trial.model)
        results = [session.run(None, feed) for feed in trial.feeds]
    except sw.Error as error:
        outcome = REFUSED, str(error)
    except Exception as error:
        return CRASHED, repr(error)
    if expected is None:
        return NO_ORACLE, theirs
    if results is not None:
        pairs = [list(map(trial.compared, each, trial.feeds)) for each in (results, expected)]
        outcome = (DIFFERENT, found) if (found := difference(*pairs, trial)) else (SAME, "")
    return (LISTED, trial.listed) if trial.listed and outcome[0] != SAME else outcome


def verdicts(name, seeds):
    """Each seed with its trial and the verdict."""
    logger = logging.getLogger("stridewise.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # which keeps out the warnings about onnx.reference
    try:
        for seed in seeds:
            with np.errstate(all="ignore"):
                trial = FAMILIES[name].draw(Random(f"{name} {seed}"))
                yield seed, trial, *verdict(trial)
    finally:
        logger.setLevel(level)
