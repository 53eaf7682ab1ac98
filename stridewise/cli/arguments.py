"""The commands and their options."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from .._version import VERSION
from ..primitives.errors import unknown

_PROBLEMS = """\
A PROBLEM is a verbose line of ours or of oneDNN, a primitive with a benchdnn
descriptor and any of benchdnn's options, or a file of those:

  stridewise {0} conv mb1ic64ih56oc64kh3ph1
  stridewise {0} matmul --dt=bf16 --attr-post-ops=relu 128x768:768x768
  stridewise {0} conv --mb=1 shapes_resnet_50
  stridewise {0} inputs/pool/test_pool_smoke
  stridewise {0} 'onednn_verbose,v1,primitive,exec,cpu,...'

A problem in a file that cannot run is skipped, and counted by reason.
STRIDEWISE_IMPLS, STRIDEWISE_MAX_ISA and STRIDEWISE_NUM_THREADS apply."""


def _from_zero_to(most: float, kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 <= kind(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from 0 to {most}, not {text}")
        return kind(text)

    return number


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        "stridewise",
        description="Runs, checks, times and replays stridewise's primitives.",
        epilog="The exit status is 0 for success, 1 if a check failed, and 2 for bad input.",
    )
    parser.add_argument("--version", action="version", version=f"stridewise {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    whole = _from_zero_to(2**31 - 1, int)

    def command(name: str, module: str, summary: str, **more: Any) -> argparse.ArgumentParser:
        described = summary[0].upper() + summary[1:] + "."
        layout = argparse.RawDescriptionHelpFormatter
        added = commands.add_parser(
            name, help=summary, description=described, allow_abbrev=False, formatter_class=layout, **more
        )
        added.set_defaults(module=module)
        return added

    def takes_problems(name: str, summary: str) -> argparse.ArgumentParser:
        usage = f"stridewise {name} [options] PROBLEM..."
        return command(name, "problems", summary, usage=usage, epilog=_PROBLEMS.format(name))

    info = command("info", "info", "show the CPU, the settings and the implementation lists")

    schema = command("schema", "schema", "print every operator and post-op as JSON")
    forms = schema.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="the operator schema (the default)")
    forms.add_argument("--run-file", action="store_true", help="the JSON Schema of run files")
    forms.add_argument("--markdown", action="store_true", help="the operator reference page")

    run = command("run", "run", "run a JSON run file, or profile an ONNX model")
    run.add_argument("file", metavar="FILE", help="FILE.json or MODEL.onnx")
    run.add_argument_group("for a run file").add_argument(
        "--mode", choices=("alone", "graph"), type=str.lower, help="run every operator alone, or as a one-node graph"
    )
    model = run.add_argument_group("for a model")
    model.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy for one input, or a .npz of them by name; repeatable. Other inputs are generated",
    )
    model.add_argument(
        "--dim", action="append", default=[], metavar="NAME=SIZE", help="the size of a dynamic dim (default: 1)"
    )
    model.add_argument("--output", metavar="FILE.npz", help="save the outputs by name")

    check = takes_problems("check", "compare every implementation that accepts a problem with the reference")
    check.set_defaults(check=True, bench=False)
    bench = takes_problems("bench", "time every implementation that accepts a problem")
    bench.set_defaults(bench=True)
    bench.add_argument("--check", action="store_true", help="also compare each with the reference")

    log = command("log", "log", "break down a verbose log of ours or of oneDNN, and replay it")
    log.add_argument("file", metavar="FILE", help="the log, or - for standard input")
    log.add_argument("--check", action="store_true", help="check each distinct problem on every implementation")
    log.add_argument("--bench", action="store_true", help="time each distinct problem on the dispatcher's pick")
    log.add_argument("--top", type=whole, default=20, metavar="N", help="rows in a table; 0 for all (default: 20)")

    for each in (bench, log):
        each.add_argument(
            "--seconds", type=_from_zero_to(3600, float), default=0.2, help="to spend on each timing (default: 0.2)"
        )
    for each in (run, check, bench, log):
        each.add_argument("--seed", type=whole, default=0, metavar="N", help="for generated inputs (default: 0)")
    for each in (info, run, check, bench, log):
        each.add_argument("--json", action="store_true", help="print one JSON document in place of the tables")
        each.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="first import a module or a .py file, such as one that calls sw.register; repeatable",
        )
    return parser, commands.choices


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """The words of a problem are left in `words`, in order, since benchdnn's options hold for what follows them."""
    parser, commands = _parsers()
    first = next(iter(arguments), "-")
    if not first.startswith("-") and first not in commands:
        parser.error(unknown("command", first, commands))
    options, words = parser.parse_known_args(arguments)
    command = commands[options.command]
    if words and options.module != "problems":
        command.error(unknown("argument", words[0], command._option_string_actions))
    if not words and options.module == "problems":
        command.error("a PROBLEM is required; see --help")
    options.words = words
    return options
