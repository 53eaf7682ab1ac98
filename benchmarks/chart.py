"""Every case's ratio as a bar on a log axis, grouped by suite."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .contest import Row
from .report import summary

_FASTER, _SLOWER, _GREY = "#1f77b4", "#d95f02", "#555555"
_LOW, _HIGH = 0.25, 8
"""Bars are cut off at these; their labels are not."""
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8, "font.sans-serif": ["DejaVu Sans", "Arial"]}


def _columns(suites: dict[str, list[Row]]) -> list[list[Row | str]]:
    """Lines that are headings, gaps or rows, in up to three columns of whole suites."""
    total = sum(len(rows) + 2 for rows in suites.values())
    count, done = min(3, 1 + total // 35), 0
    columns: list[list[Row | str]] = [[] for _ in range(count)]
    for suite, rows in suites.items():
        columns[(done + len(rows) // 2) * count // total] += [f"{suite}: {summary(rows)}", *rows, ""]
        done += len(rows) + 2
    return [column[:-1] for column in columns if column]


def draw(suites: dict[str, list[Row]], setting: str, path: Path) -> None:
    columns = _columns(suites)
    lines = max(map(len, columns))
    with matplotlib.rc_context(_STYLE):
        figure = Figure((max(5.5, 3.7 * len(columns)), 0.17 * lines + 0.9), layout="constrained")
        figure.suptitle(f"The fastest peer's time over ours: right of 1, stridewise is faster\n{setting}", fontsize=9)
        for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns):
            axes.set(xscale="log", xlim=(_LOW / 24, _HIGH * 2), ylim=(lines - 0.3, -0.7), yticks=[])
            axes.set_xticks([0.25, 0.5, 1, 2, 4, 8], ["1/4", "1/2", "1", "2", "4", "8"])
            axes.minorticks_off()
            axes.spines[["left", "top", "right"]].set_visible(False)
            axes.spines["bottom"].set_bounds(_LOW, _HIGH)
            rows = {y: row for y, row in enumerate(column) if isinstance(row, Row)}
            for y, line in enumerate(column):
                label, weight = (line.name, "normal") if isinstance(line, Row) else (line, "bold")
                axes.text(_LOW / 24, y, label, va="center", weight=weight)
            for y, row in rows.items():
                end = min(max(row.ratio or 1, _LOW), _HIGH)
                axes.barh(y, end - 1, 0.7, left=1, color=_FASTER if end >= 1 else _SLOWER)
                label = f"{row.ratio:.2f}" if row.ratio else "failed" if row.failed else "no peer"
                axes.text(max(end, 1) * 1.07, y, label, va="center", color=_GREY, size=7)
            axes.vlines([1] * len(rows), [y - 0.5 for y in rows], [y + 0.5 for y in rows], "black", linewidth=0.8)
        figure.savefig(path, dpi=120, metadata={"Date": None} if path.suffix == ".svg" else None)
