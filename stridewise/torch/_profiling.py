"""Reports on what compiled graphs ran, and the log's lines for the calls that PyTorch ran."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from torch.utils._pytree import tree_leaves

from ..dispatch.settings import current
from ..graph import report

recordings: ContextVar[list[report.Partition] | None] = ContextVar("stridewise.torch.recordings", default=None)


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> report.Report:
    """Calls `function`, and reports each step of the compiled graphs that it ran, forward and backward.

    A step that was left to PyTorch has the `impl` "pytorch", and its partition's `reason` says why.
    """
    partitions: list[report.Partition] = []
    token = recordings.set(partitions)
    try:
        function(*args, **kwargs)
    finally:
        recordings.reset(token)
    return report.Report(tuple(partitions))


def observed(operator: Callable[..., Any], *, name: str, reason: str) -> Callable[..., Any]:
    """`operator`, as a step of reports and of the log."""

    def run(*args: Any, **kwargs: Any) -> Any:
        partitions, settings = recordings.get(), current()
        if partitions is None and settings.quiet:
            return operator(*args, **kwargs)
        clock = time.perf_counter()
        results = operator(*args, **kwargs)
        step = report.ReportedStep((name,), str(operator), report.PYTORCH, note="", seconds=time.perf_counter() - clock)
        report.log(step, tree_leaves(results), settings)
        if partitions is not None:
            partitions.append(report.Recording([step]).partition(f"left to PyTorch, as {reason}"))
        return results

    return run
