"""`onnx.reference` itself, wherever we trust it for having been compared with ONNX Runtime."""

from functools import partial

import numpy as np
import onnx

from stridewise.graph.trusted import COMPARED, why_untrusted

from ..judging import family
from .drawing import trial_of


class Reference:
    def __init__(self, model):
        from onnx.reference import ReferenceEvaluator

        self._evaluator = ReferenceEvaluator(model)

    def run(self, names, feed):
        return list(map(np.asarray, self._evaluator.run(names, feed)))


def _trusted_trial(op, random):
    while True:
        trial = trial_of(op, random)
        schema = onnx.defs.get_schema(op, trial.model.opset_import[0].version)
        is_text = any(each.dtype == object for each in trial.feeds[0].values())  # which only sessions take, and lower
        is_text |= any(each.data_type == each.STRING for each in trial.model.graph.initializer)
        if not is_text and not why_untrusted(trial.model.graph.node[0], schema):
            return trial._replace(opened=Reference)


for _op in COMPARED:
    family("`onnx.reference`, where it is trusted", f"reference {_op}", 0.5)(partial(_trusted_trial, _op))
