"""`stridewise log`: where the time in a verbose log went, and what replaying its problems gives."""

import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..dispatch.selection import select
from ..dispatch.settings import config, current
from ..graph.report import FALLBACK
from ..primitives.errors import ArgumentError, Error, NoImplementationError
from ..primitives.formulate import Signature
from ..verbose.reading.rebuild import signature_of
from ..verbose.reading.records import LogRecord
from .console import FAILED, PASSED, Console, counted
from .files import stream_lines
from .problems import show_trials
from .replay import Replay, Trial, replayable
from .tally import MAX_DISTINCT, Tally, Total, problem_of, refusal_key

Row = dict[str, Any]
_MEMORY = re.compile(r"\b(?:src|wei|dst|data)[:_](\w+):[ap0]*:\w+:(\w*):([-\dx]*)")
"""The type, the tag and any strides of a main tensor."""


@dataclass
class LoggedProblem:
    """One problem on one implementation, as it was logged, and what we make of it."""

    record: LogRecord
    total: Total
    signature: Signature | None = None
    not_replayable: str | None = None
    pick: str | None = None
    declined: dict[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)

    @property
    def title(self) -> str:
        """Enough to tell problems apart at a glance."""
        record = self.record
        memories = _MEMORY.findall(record.descriptors)
        layouts = dict.fromkeys(":".join(filter(None, each)) for each in memories)
        kinds = re.findall(r"alg:[a-z]+_(?!direct|winograd|auto)(\w+)", record.auxiliary)
        kinds += re.findall(r"node:(\S+)", record.auxiliary)
        kinds += [record.propagation] * record.propagation.startswith("backward")
        fused = ["bias"] * bool(re.search(r"bia[:_](?!undef)", record.descriptors))
        fused += re.findall(r"post.ops:(\S+)", record.attributes)
        return " ".join([record.primitive, *kinds, record.sizes, *layouts, *[f"+{each}" for each in fused]])

    @property
    def replayed_milliseconds(self) -> float | None:
        """For as many calls as the log has."""
        each = next((trial.milliseconds for trial in self.trials if trial.picked), None)
        return None if each is None else each * self.total.calls


def is_fallback(ours: bool, implementation: str) -> bool:
    return (
        implementation in ("ref:any", "jit:numba", FALLBACK)
        if ours
        else bool(re.search(r"(^|[:_+])ref", implementation))
    )


def _entries(tally: Tally) -> list[LoggedProblem]:
    """The slowest first."""
    entries: dict[tuple[LogRecord, str], LoggedProblem] = {}
    for record, total in tally.executions.values():
        entry = entries.setdefault(
            (problem_of(record), record.implementation), LoggedProblem(record, Total(total.first_line))
        )
        entry.total.add(total.calls, total.milliseconds)
    return sorted(entries.values(), key=lambda entry: -entry.total.milliseconds)


def _dispatch(entry: LoggedProblem) -> None:
    try:
        signature = signature_of(entry.record)
        with config(fpmath=entry.record.fpmath):
            implementation, entry.declined = select(signature, replayable(signature), current())
        entry.signature, entry.pick = signature, implementation.name
    except NoImplementationError:
        entry.not_replayable = "the settings leave no implementation for it"
    except Error as error:
        entry.not_replayable = str(error)


def _why_fallback(entry: LoggedProblem, tally: Tally) -> str:
    """From the log's own refusals, or else from what the dispatcher says now."""
    if entry.record.implementation == FALLBACK:
        return "no primitive covers this node; `stridewise run` on the model says why"
    reasons = tally.refusals.get(refusal_key(entry.record))
    if not reasons and not entry.record.ours:
        return "oneDNN's reference code; ONEDNN_VERBOSE=all logs why"
    if not reasons and entry.pick != entry.record.implementation and entry.pick:
        return f"the settings or the CPU of that run; here it goes to {entry.pick}"
    distinct = list(dict.fromkeys((reasons or entry.declined).values()))
    return "; ".join(distinct) or entry.not_replayable or "the settings or the CPU leave nothing faster"


def _replay(entries: Sequence[LoggedProblem], options: Namespace, console: Console) -> int:
    """Returns how many distinct problems failed their check."""
    distinct: dict[tuple[Signature, str | None], list[LoggedProblem]] = {}
    for entry in entries:
        if entry.signature:
            distinct.setdefault((entry.signature, entry.record.fpmath), []).append(entry)
    failures = 0
    for number, ((signature, fpmath), alike) in enumerate(distinct.items(), 1):
        console.progress = f"replaying {number}/{len(distinct)}: {alike[0].title}"
        try:
            replay = Replay(signature, options.seed, fpmath)
            checked = list(replay.trials(check=True, seconds=None)) if options.check else []
            timed = list(replay.trials(check=False, seconds=options.seconds, only_pick=True)) if options.bench else []
        except Error as error:
            for entry in alike:
                entry.signature, entry.not_replayable = None, str(error)
            continue
        for trial in timed:
            same = next((each for each in checked if each.picked), trial)
            trial.check, trial.mismatch = same.check, same.mismatch
        for entry in alike:
            entry.trials = [timed[0] if each.picked and timed else each for each in checked] or timed
        if any(each.mismatch for each in checked):
            failures += 1
            console.say(f"FAILED, line {alike[0].total.first_line}: {replay.line}")
            show_trials(console, checked)
            console.say("")
    return failures


def _grouped(names: Sequence[str], totals: Iterable[tuple[Sequence[str], Total]], whole: float) -> list[Row]:
    """The slowest first."""
    groups: dict[tuple[str, ...], Total] = {}
    for key, total in totals:
        group = groups.setdefault(tuple(key), Total(total.first_line))
        group.add(total.calls, total.milliseconds)
        group.first_line = min(group.first_line, total.first_line)
    ordered = sorted(groups.items(), key=lambda item: -item[1].milliseconds)
    return [dict(zip(names, key)) | _totals(total, whole) for key, total in ordered]


def _totals(total: Total, whole: float) -> Row:
    return asdict(total) | {"percent": 100 * total.milliseconds / whole if whole else 0.0}


def _problem(entry: LoggedProblem, whole: float) -> Row:
    outcomes = {trial.check for trial in entry.trials}
    return {
        "problem": entry.title,
        "implementation": entry.record.implementation,
        **_totals(entry.total, whole),
        "pick": entry.pick,
        "not_replayable": entry.not_replayable,
        "replayed_milliseconds": entry.replayed_milliseconds,
        "check": next((each for each in ("failed", "passed", "reference") if each in outcomes), None),
        "trials": [*map(asdict, entry.trials)],
        "fields": entry.record.text,
    }


def _show(console: Console, title: str, rows: list[Row], top: int, **columns: str) -> None:
    if rows:
        shown = [
            (row["milliseconds"], round(row["percent"], 1), row["calls"], *map(row.get, columns))
            for row in rows[: top or None]
        ]
        console.say(title)
        console.table(("ms", "%", "calls", *columns.values()), shown)
        console.say(*[f"  and {len(rows) - len(shown):,} more; --top 0 shows all"] * (len(shown) < len(rows)), "")


def _read(name: str, console: Console) -> Tally:
    def report(lines: int) -> None:
        console.progress = f"read {lines:,} lines"

    tally = Tally()
    tally.read(stream_lines(name), report)
    if not tally.executions and not tally.unreadable:
        raise ArgumentError(
            f"{name}: none of its {counted(tally.lines, 'line')} is a verbose line for an execution. Record the log "
            "with STRIDEWISE_VERBOSE=1 or ONEDNN_VERBOSE=1, and save it as uncompressed UTF-8"
        )
    return tally


def main(options: Namespace, console: Console) -> int:
    tally = _read(options.file, console)
    entries = _entries(tally)
    with config(verbose=0):
        for number, entry in enumerate(entries, 1):
            console.progress = f"dispatching {number}/{len(entries)}"
            _dispatch(entry)
    failures = _replay(entries, options, console) if options.check or options.bench else 0

    totals = [((each.record.ours, each.record.primitive, each.record.implementation), each.total) for each in entries]
    totals += tally.untracked.items()
    everything = [total for _, total in totals] + list(tally.unreadable.values())
    calls, whole = sum(each.calls for each in everything), sum(each.milliseconds for each in everything)
    beyond = f"past the limit of {MAX_DISTINCT:,} distinct lines"
    fallbacks = [
        ((each.record.primitive, each.record.implementation, _why_fallback(each, tally)), each.total)
        for each in entries
        if is_fallback(each.record.ours, each.record.implementation)
    ]
    fallbacks += [
        ((primitive, implementation, beyond), total)
        for (ours, primitive, implementation), total in tally.untracked.items()
        if is_fallback(ours, implementation)
    ]
    left_out = [((each.not_replayable,), each.total) for each in entries if each.not_replayable]
    left_out += [((reason,), total) for reason, total in tally.unreadable.items()]
    left_out += [((beyond,), total) for total in tally.untracked.values()]
    report: Row = {
        "executions": calls,
        "milliseconds": whole,
        "passed_over": tally.passed_over,
        "failed": failures if options.check else None,
        "primitives": _grouped(["primitive"], [([primitive], total) for (_, primitive, _), total in totals], whole),
        "implementations": _grouped(
            ["primitive", "implementation"], [(names, total) for (_, *names), total in totals], whole
        ),
        "problems": [_problem(entry, whole) for entry in entries],
        "fallbacks": _grouped(["primitive", "implementation", "reason"], fallbacks, whole),
        "not_replayable": _grouped(["reason"], left_out, whole),
    }
    _show_report(console, report, options)
    console.document(report)
    return FAILED if failures else PASSED


def _show_report(console: Console, report: Row, options: Namespace) -> None:
    top, problems, names = (
        options.top,
        report["problems"],
        {"primitive": "primitive", "implementation": "implementation"},
    )
    _show(console, "By primitive", report["primitives"], top=top, primitive="primitive")
    _show(console, "By implementation", report["implementations"], top=top, **names)
    replayed = {"pick": "our pick", "replayed_milliseconds": "our ms", "check": "check", "problem": "problem"}
    _show(console, "By problem", problems, top=top, implementation="logged", **replayed)
    _show(console, "In fallbacks", report["fallbacks"], top=top, **names, reason="why")
    _show(console, "Cannot be replayed", report["not_replayable"], top=top, first_line="first line", reason="why")
    slow = sum(row["percent"] for row in report["fallbacks"])
    console.say(
        f"{counted(report['executions'], 'execution')} in {report['milliseconds']:,.2f} ms, {slow:.1f}% of it in "
        f"fallbacks; {sum(row['calls'] for row in report['not_replayable']):,} cannot be replayed; "
        f"{counted(report['passed_over'], 'other line')} passed over"
    )
    if options.bench:
        timed = [row for row in problems if row["replayed_milliseconds"] is not None]
        logged, ours = (sum(row[key] for row in timed) for key in ("milliseconds", "replayed_milliseconds"))
        console.say(
            f"What was replayed took {logged:,.2f} ms in the log, first calls included, and takes {ours:,.2f} ms here, "
            f"warm, on {counted(current().threads, 'thread')}"
        )
    if options.check:
        console.say(
            f"{counted(sum(bool(row['check']) for row in problems), 'problem')} checked, {report['failed']} failed"
        )
