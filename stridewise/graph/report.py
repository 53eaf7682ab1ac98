"""What a run was made of, for `explain`, `profile` and the log."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from ..definitions.fused import FUSED
from ..dispatch.executable import Executable
from ..dispatch.settings import Settings
from .expressions.calls import Recipe
from .expressions.tensors import Routine, Tensor
from .model import printable

NUMPY, FALLBACK, PYTORCH = "numpy", "onnx:reference", "pytorch"
_NAMES_SHOWN = 3


class ReportedStep(NamedTuple):
    nodes: tuple[str, ...]
    """The names of the graph's nodes that this step computes."""
    op: str
    """A primitive with what was fused into it, or the operator of a node that runs outside the primitives."""
    impl: str
    note: str
    """Why it was not fused, or why it runs on nothing faster."""
    seconds: float | None


class _Fields(NamedTuple):
    reason: str
    """Empty for a compiled partition. Otherwise this is one node that runs between partitions, and this says why."""
    steps: tuple[ReportedStep, ...]


class Partition(_Fields):
    """Unpacks as (reason, steps). The attributes below are not fields, so that it stays a pair."""

    note = ""
    """Names any nodes that make it need a new plan for each size."""
    planning: float | None = None
    """In a profile, the seconds that this run spent on making plans and on packing weights."""


class Recording:
    """Collects the steps of one partition while it runs."""

    def __init__(self, steps: Sequence[ReportedStep] = (), note: str = "", planning: Any = 0.0) -> None:
        self.steps, self.note, self.planning = list(steps), note, planning

    def partition(self, reason: str) -> Partition:
        partition = Partition(reason, tuple(self.steps))
        partition.note, partition.planning = self.note, self.planning
        return partition


class Report(NamedTuple):
    """Prints as a table. Nodes that were folded, or that only change strides, have no step."""

    partitions: tuple[Partition, ...]

    def untimed(self) -> Report:
        untimed = [[step._replace(seconds=None) for step in each.steps] for each in self.partitions]
        pairs = zip(self.partitions, untimed)
        return Report(tuple([Recording(steps, each.note, None).partition(each.reason) for each, steps in pairs]))

    def __repr__(self) -> str:
        rows = [[list(map(printable, _cells(step))) for step in each.steps] for each in self.partitions]
        widths = [max(map(len, column)) for column in zip(*[row for own in rows for row in own])]
        lines = []
        for index, (partition, own) in enumerate(zip(self.partitions, rows)):
            title = ", and ".join(filter(None, [printable(partition.reason) or "compiled", partition.note]))
            lines.append(f"partition {index}: {title}")
            lines += [f"  {partition.planning * 1e3:9.3f} ms  planning"] if partition.planning else []
            lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in own]
        return "\n".join(lines)


def _cells(step: ReportedStep) -> list[str]:
    names = step.nodes
    if len(names) > _NAMES_SHOWN:
        names = names[0], f"{len(names) - 2} more", names[-1]
    timing = [] if step.seconds is None else [f"{step.seconds * 1e3:9.3f} ms"]
    return [*timing, step.op, step.impl, ", ".join(names) + f"  ({step.note})" * bool(step.note)]


def of_step(tensor: Tensor, work: Executable | Routine, seconds: float) -> ReportedStep:
    nodes = tensor.nodes or ()
    names = tuple([node.name for node in nodes])
    if not isinstance(work, Executable):
        return ReportedStep(names, op=nodes[-1].op if nodes else "copy", impl=NUMPY, note="", seconds=seconds)
    definition, notes = work.signature.definition, [tensor.note]
    if type(tensor.params) is not Recipe or tensor.params.definition is not definition:
        op, notes = "reorder", [f"a copy for {tensor.op}" if tensor.op in ("concat", "pad", "reshape") else "a copy"]
    else:
        steps = [form.op for form in work.signature.post_ops if form.op not in ("load", "number", "store")]
        op = f"fused: {' + '.join(steps)}" if definition is FUSED else " + ".join([tensor.params.name, *steps])
    if work.implementation.name in ("jit:numba", "ref:any"):
        notes += dict.fromkeys(work.declined.values())
    note = "; ".join(filter(None, notes))
    return ReportedStep(names, op=op, impl=work.implementation.name, note=note, seconds=seconds)


def log(step: ReportedStep, results: Sequence[Any], settings: Settings) -> None:
    """Logs a step that NumPy, `onnx.reference` or PyTorch ran, in the format of a primitive's line."""
    if settings.quiet or settings.log.verbosity.primitives or "profile_exec" not in settings.log.verbosity.kinds:
        return
    shapes = ":".join("x".join(map(str, getattr(each, "shape", ()))) for each in results)
    names = " ".join(f"node:{quote(name)}" for name in step.nodes)
    seconds = step.seconds or 0.0
    prefix = "torch" if step.impl == PYTORCH else "onnx"
    fields = f"cpu,{prefix}_{quote(step.op)},{step.impl},undef,,,{names},{shapes}"
    settings.log.write("exec", fields, seconds, time.time() - seconds)


Step = ReportedStep
"""Pickled reports have it under this name."""
