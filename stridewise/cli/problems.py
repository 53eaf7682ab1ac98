"""`stridewise check` and `stridewise bench`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

from ..dispatch.settings import current
from ..primitives.errors import ArgumentError, Error, VerificationError
from .collecting import Collector
from .console import FAILED, PASSED, Console, counted
from .replay import Replay, Trial
from .skips import Skips

_SHOWN_REASONS = 20


def show_trials(console: Console, trials: Sequence[Trial]) -> None:
    rows = [
        (
            "*" * each.picked,
            each.implementation,
            each.milliseconds,
            each.gflops,
            each.gigabytes_per_second,
            f"declined: {each.declined}"
            if each.declined
            else f"FAILED: {each.mismatch}"
            if each.mismatch
            else each.check,
        )
        for each in trials
    ]
    console.table(("", "implementation", "ms", "GFLOP/s", "GB/s", "result"), rows)


def _show_skips(console: Console, skips: Skips) -> None:
    if rows := skips.rows():
        console.say("Skipped")
        shown = [(row["problems"], row["reason"], row["first"]) for row in rows[:_SHOWN_REASONS]]
        console.table(("problems", "reason", "first at"), shown)
        hidden = len(rows) - len(shown)
        console.say(*[f"  and {counted(hidden, 'more reason')}; --json has all"] * bool(hidden), "")


def main(options: Namespace, console: Console) -> int:
    collector, reports, failures, threads = Collector(), [], 0, current().threads
    console.progress = "reading the problems"
    collector.read_arguments(options.words)
    for problem in collector.problems():
        console.progress = f"{collector.examined}/{collector.to_examine} {problem.title}"
        try:
            replay = Replay(problem.signature, options.seed, problem.fpmath)
            trials = list(replay.trials(check=options.check, seconds=options.seconds if options.bench else None))
        except VerificationError:
            raise
        except Error as error:
            collector.withdraw(problem, error)
            continue
        line, failed = replay.line, any(each.mismatch for each in trials)
        failures += failed
        console.say(problem.title, *[f"  note: {note}" for note in problem.notes])
        show_trials(console, trials)
        console.say(*[f"  {line}"] * failed, "")
        report = {"problem": problem.title, "line": line, "notes": problem.notes, "pick": replay.pick.name}
        reports.append(report | {"trials": [*map(asdict, trials)]})
    skips, idle = collector.skips, collector.files_without_a_run()
    if not reports and not skips.rows():
        raise ArgumentError(f"there is no problem in {' '.join(options.words)!r}; see --help")
    _show_skips(console, skips)
    if not reports:
        commonest = skips.rows()[0]
        where = ", ".join(idle) or " ".join(options.words)
        raise ArgumentError(f"nothing can run in {where}: {commonest['first']}: {commonest['reason']}")
    console.say(*[f"Nothing can run in {name}" for name in idle])
    outcome = f", {failures} failed" * options.check + f", {skips.total:,} skipped" * bool(skips.total)
    console.say(
        f"{counted(len(reports), 'problem')} on {counted(threads, 'thread')}{outcome}; * is the dispatcher's pick"
    )
    console.document(
        {
            "threads": threads,
            "failed": failures if options.check else None,
            "problems": reports,
            "skipped": skips.rows(),
            "nothing_can_run_in": idle,
        }
    )
    return FAILED if failures else PASSED
