"""What a run was made of, for `explain`, `profile` and the log."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from ..dispatch.executable import Executable
from ..dispatch.settings import Settings
from .expressions.calls import Recipe
from .expressions.tensors import Routine, Tensor
from .model import printable

NUMPY, FALLBACK = "numpy", "onnx:reference"
_NAMES_SHOWN = 3


class ReportedStep(NamedTuple):
    nodes: tuple[str, ...]
    """The names of the nodes whose work it does."""
    op: str
    """A primitive with what was fused into it, or the operator of a node that runs outside the primitives."""
    impl: str
    note: str
    """Why it was not fused, or why it runs on nothing faster."""
    seconds: float | None


class _Fields(NamedTuple):
    reason: str
    """Empty for a compiled partition. A node that runs between two is a partition with the reason for that."""
    steps: tuple[ReportedStep, ...]


class Partition(_Fields):
    """Unpacks as its reason and its steps."""

    note = ""
    """The nodes, if any, at which it is planned for each size."""
    planning: float | None = None
    """In a profile, the seconds that this run spent on making plans and on packing weights."""


class Recording:
    """What a run of one partition notes down."""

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
        return ReportedStep(names, nodes[-1].op if nodes else "copy", NUMPY, "", seconds)
    definition, notes = work.signature.definition, [tensor.note]
    if type(tensor.params) is not Recipe or tensor.params.definition is not definition:
        op, notes = "reorder", [f"a copy for {tensor.op}" if tensor.op in ("concat", "pad", "reshape") else "a copy"]
    else:
        op = " + ".join([tensor.params.name, *[form.op for form in work.signature.post_ops]])
    if work.implementation.name in ("jit:numba", "ref:any"):
        notes += dict.fromkeys(work.declined.values())
    return ReportedStep(names, op, work.implementation.name, "; ".join(filter(None, notes)), seconds)


def log(step: ReportedStep, results: Sequence[Any], settings: Settings) -> None:
    """Writes a line, shaped like a primitive's, for work that no primitive did."""
    if settings.log.verbosity.primitives or "profile_exec" not in settings.log.verbosity.kinds:
        return
    shapes = ":".join("x".join(map(str, getattr(each, "shape", ()))) for each in results)
    names = " ".join(f"node:{quote(name)}" for name in step.nodes)
    seconds = step.seconds or 0.0
    fields = f"cpu,onnx_{quote(step.op)},{step.impl},undef,,,{names},{shapes}"
    settings.log.write("exec", fields, seconds, time.time() - seconds)


Step = ReportedStep
"""Pickled reports have it under this name."""
