"""Results as tables, for the terminal and for Markdown."""

import contextlib
import importlib.metadata
import platform
import statistics
from pathlib import Path

from .contest import OURS, ROUNDS, Reply, Row
from .peers import onednn_library

METHOD = f"""\
Times are in microseconds: the best of {ROUNDS} rounds, each the median of its calls.
Results are checked against NumPy in float64, and those of `operators` and `science` against their peer's.
A ratio is the fastest correct peer's time over ours, so above 1 stridewise is faster.
The limit is the tighter of two, both measured on all threads: the FMA peak (chains of multiply-adds in registers;
float32's for all types but float64), or a vector copy over as many bytes as the case reads and writes.
Work is counted by the definition, so Winograd and narrow types can pass 100%. Reading alone can beat the copy."""


def setting(peers: list[str], threads: int) -> str:
    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        cpu = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    versions = [f"{name} {importlib.metadata.version(name)}" for name in peers if name != "onednn"]
    if "onednn" in peers and (library := onednn_library()):
        versions.append(f"oneDNN ({library.name})")
    return f"{cpu}, {threads} thread{'s' * (threads > 1)}; {', '.join(versions)}"


def _time(reply: Reply) -> str:
    if "seconds" not in reply:
        return "failed" if reply else "-"
    return f"{reply['seconds'] * 1e6:,.{2 if reply['seconds'] < 1e-5 else 1}f}"


def _limit(limits: Reply, seconds: float) -> str:
    share = limits["multiply_adds"] / limits["peak"] / seconds
    if share > limits["bytes"] / limits["bandwidth"] / seconds:
        return f"{share:.0%} of {2 * limits['peak'] / 1e9:.0f} GFLOP/s"
    return f"{limits['bytes'] / seconds / 1e9:.1f} GB/s, copy {limits['bandwidth'] / 1e9:.0f}"


def header(peers: list[str]) -> list[str]:
    return ["case", OURS, *peers, "ratio", "limit", "implementation"]


def cells(row: Row, peers: list[str]) -> list[str]:
    ours, times = row.replies[OURS], [_time(row.replies.get(name, {})) for name in (OURS, *peers)]
    limit = "-" if row.failed or not row.limits else _limit(row.limits, ours["seconds"])
    failures = [f"{name}: {reply['failure']}" for name, reply in row.replies.items() if "failure" in reply]
    notes = "; ".join(filter(None, [ours.get("impl"), *failures]))
    return [row.name, *times, f"{row.ratio:.2f}" if row.ratio else "-", limit, notes]


def summary(rows: list[Row]) -> str:
    ratios, failed = [row.ratio for row in rows if row.ratio], sum(row.failed for row in rows)
    text = "no ratios"
    if ratios:
        text = f"geomean {statistics.geometric_mean(ratios):.2f}, median {statistics.median(ratios):.2f}"
        text += f", worst {min(ratios):.2f}"
    return text + f", {failed} failed" * bool(failed)


def aligned(row: list[str]) -> str:
    name, *numbers, limit, notes = row
    return f"{name:24}{''.join(f'{each:>12}' for each in numbers)}  {limit:22}{notes}"


def markdown(title: str, table: list[list[str]]) -> str:
    lines = [table[0], ["---"] * len(table[0]), *table[1:]]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
