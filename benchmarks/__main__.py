"""Times stridewise beside NumPy, and beside PyTorch and oneDNN if they are there. Run nothing else meanwhile."""

import argparse
import contextlib
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from tqdm import tqdm

from . import operators, peers, report, science, startup
from .cases import SUITES
from .contest import Contest, Row

NAMES = {suite: [case.name for case in cases] for suite, cases in SUITES.items()}
OWN_PEERS = {"operators": operators, "science": science}
"""The suites that bring a peer of their own, and time it in this process."""
NAMES |= {suite: list(module.CASES) for suite, module in OWN_PEERS.items()} | {"startup": list(startup.PROBES)}


def can_run(suite: str) -> bool:
    return suite not in OWN_PEERS or all(map(importlib.util.find_spec, OWN_PEERS[suite].NEEDS))


def parse() -> argparse.Namespace:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=report.METHOD)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--threads", type=int, default=cpus, metavar="N", help="for every contender")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose name holds this text")
    parser.add_argument("--peers", nargs="+", choices=peers.PEERS, help="all that are found by default")
    parser.add_argument("--onednn", metavar="PREFIX", help="where lib/libdnnl.so is; ONEDNN_PREFIX by default")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the ratios; .png works too")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the tables")
    args = parser.parse_args()
    if args.onednn:
        os.environ["ONEDNN_PREFIX"] = args.onednn
    found = peers.available()
    args.peers = args.peers or found
    if unknown := set(args.suites) - set(NAMES):
        parser.error(f"no suite {', '.join(unknown)}; there are {', '.join(NAMES)}")
    if missing := {*args.peers, *["onednn"] * bool(args.onednn)} - set(found):
        parser.error(f"cannot find {', '.join(missing)}")
    for suite in [each for each in args.suites if not can_run(each)]:
        parser.error(f"the suite {suite} needs {' and '.join(OWN_PEERS[suite].NEEDS)}")
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    for path in filter(None, (args.chart, args.markdown)):
        if not path.parent.is_dir():
            parser.error(f"no folder {path.parent}")
    suites = args.suites or list(filter(can_run, NAMES))
    chosen = {suite: [name for name in NAMES[suite] if args.only in name] for suite in suites}
    args.cases = {suite: names for suite, names in chosen.items() if names}
    if not args.cases:
        parser.error(f"no case's name holds {args.only!r}")
    return args


def run_suite(contest: Contest, suite: str, args: argparse.Namespace, progress: tqdm) -> tuple[list[Row], str]:
    rivals = [OWN_PEERS[suite].PEER] if suite in OWN_PEERS else ["float32"] if suite == "int4" else args.peers
    rows, table = [], [report.header(rivals)]
    tqdm.write(report.aligned(table[0]))
    for name in args.cases[suite]:
        progress.set_description(f"{suite} {name}")
        if suite in OWN_PEERS:
            rows.append(OWN_PEERS[suite].measure(name, args.threads))
        else:
            rows.append(contest.measure(suite, NAMES[suite].index(name), rivals))
        table.append(report.cells(rows[-1], rivals))
        tqdm.write(report.aligned(table[-1]))
        progress.update()
    tqdm.write(report.summary(rows))
    return rows, report.markdown(f"{suite}: {report.summary(rows)}", table)


def run_startup(args: argparse.Namespace, progress: tqdm) -> tuple[bool, str]:
    """Whether a probe failed, and the section."""
    table = [["measure", "result"]]
    for probe in args.cases["startup"]:
        progress.set_description(f"startup {probe}")
        for measure, result in startup.measure(probe, args.threads):
            table.append([measure, result])
            tqdm.write(f"{measure:56}{result:>10}")
        progress.update()
    return any(result == "failed" for _, result in table), report.markdown("startup", table)


def main() -> int:
    args = parse()
    setting = report.setting(args.peers + [operators.PEER] * ("operators" in args.cases), args.threads)
    sections, results, failed = [setting, report.METHOD], {}, False
    print(*sections, sep="\n\n")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Contest(args.threads, folder)) as contest,
        tqdm(total=sum(map(len, args.cases.values())), unit="case", leave=False, disable=None) as progress,
    ):
        for suite in args.cases:
            tqdm.write(f"\n# {suite}")
            if suite == "startup":
                failed, section = run_startup(args, progress)
            else:
                results[suite], section = run_suite(contest, suite, args, progress)
            sections.append(section)
    if args.markdown:
        args.markdown.write_text("\n\n".join(sections) + "\n")
    if args.chart and results:
        from . import chart

        chart.draw(results, setting, args.chart)
    return int(failed or any(row.failed for rows in results.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
