"""What the manual says of installing and of speed is consistent with the project and with its own tables."""

import re
import statistics

import pytest
from helpers import ROOT

PERFORMANCE = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
SUITES = re.findall(r"^## (\w+): (geomean .*)\n\n((?:\|.*\n)+)", PERFORMANCE, re.MULTILINE)


def column(table, heading):
    headings, _, *rows = [[cell.strip() for cell in line.split("|")] for line in table.splitlines()]
    return [row[headings.index(heading)] for row in rows]


def test_nothing_says_to_install_the_project_by_its_name():
    """It is not on PyPI, where that name could be a stranger's package."""
    by_name = re.compile(r"""pip3? install\b[^\n#`]*[ \t'"]stridewise(?![\w/.-]|(\[[\w,-]*\])?\s*@)""")
    files = [ROOT / "README.md", ROOT / "run.py", *ROOT.glob("docs/*.md")]
    for folder in ("stridewise", "examples", "scripts", "benchmarks"):
        files += ROOT.glob(f"{folder}/**/*.py")
    assert by_name.search("pip install -U 'stridewise[onnx]'") and not by_name.search("pip install stridewise/")
    assert not [str(file.relative_to(ROOT)) for file in files if by_name.search(file.read_text(encoding="utf-8"))]


def test_each_suites_summary_follows_from_its_table_and_is_in_the_chart():
    chart = (ROOT / "docs" / "performance.svg").read_text(encoding="utf-8")
    assert SUITES
    for suite, summary, table in SUITES:
        ratios = [float(cell) for cell in column(table, "ratio") if cell != "-"]
        expected = statistics.geometric_mean(ratios), statistics.median(ratios), min(ratios)
        stated = re.fullmatch(r"geomean (.*), median (.*), worst (.*)", summary).groups()
        assert tuple(map(float, stated)) == pytest.approx(expected, rel=0.01), suite  # the cells are rounded
        assert f">{suite}: {summary}<" in chart


def test_the_readme_repeats_those_summaries():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)`[^|]*\| ([\d.]+) \| ([\d.]+) \| ([\d.]+)", readme, re.MULTILINE)
    assert rows
    for suite, median, geomean, worst in rows:
        assert f"## {suite}: geomean {geomean}, median {median}, worst {worst}\n" in PERFORMANCE
