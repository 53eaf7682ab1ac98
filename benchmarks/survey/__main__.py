"""Times the dispatcher's pick on random problems, beside our other implementations and NumPy or PyTorch.

Needs PyTorch. Run nothing else meanwhile. It fails if a result differs from the peers', if the pick is within 1.25
times our own best in under 98% of the problems, or if a peer is ever more than twice as fast.
"""

import argparse
import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from . import array_trials, network_trials, summary
from .drawing import Draw
from .timing import LEAST_SECONDS, OWN_LIMIT, PEER_LIMIT, PICK, Outcome, measure

FAMILIES = array_trials.FAMILIES | network_trials.FAMILIES
"""Each function draws a trial. Its number is its share of the problems."""
_SHARE_WITHIN_LIMIT = 0.98


def parse() -> argparse.Namespace:
    names = [each.__name__ for each in FAMILIES]
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="of problems on which the pick takes at least 50 us")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="each problem has the next seed")
    parser.add_argument("--seeds", type=int, nargs="+", metavar="SEED", help="just these problems")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="FAMILY", help=", ".join(names))
    parser.add_argument("--rivals", default="*", metavar="PATTERN", help="our implementations to time beside the pick")
    parser.add_argument("--worst", type=int, default=10, metavar="N", help="the cases to list")
    parser.add_argument("--save", type=Path, metavar="FILE", help="append each problem's times, as a line of JSON")
    return parser.parse_args()


def outcomes(seeds: Iterable[int], args: argparse.Namespace) -> Iterator[Outcome]:
    for seed in seeds:
        draw = Draw(seed)
        family = draw.one_of(FAMILIES)
        if family.__name__ in args.only:
            with np.errstate(all="ignore"):
                outcome = measure(family(draw), seed=seed, family=family.__name__, rivals=args.rivals)
            if outcome and (args.seeds or outcome.failure or outcome.seconds[PICK] >= LEAST_SECONDS):
                if args.save:
                    with args.save.open("a") as file:
                        print(json.dumps(outcome._asdict()), file=file)
                yield outcome


def time_again(missed: Outcome, args: argparse.Namespace) -> None:
    """A busy moment can last through all of a problem's rounds. Each contender keeps its better time."""
    for outcome in outcomes([missed.seed], args):
        for name, seconds in outcome.seconds.items():
            missed.seconds[name] = min(seconds, missed.seconds[name])


def main() -> int:
    args, timed, failures = parse(), [], 0
    count = len(args.seeds) if args.seeds else args.count
    wanted = itertools.islice(outcomes(args.seeds or itertools.count(args.first), args), count)
    for outcome in tqdm(wanted, total=count, unit="problem", leave=False, disable=None):
        if outcome.failure:
            failures += 1
            tqdm.write(f"seed {outcome.seed}: {outcome.call} {outcome.failure}")
        else:
            timed.append(outcome)
    if not timed:
        return 1
    for outcome in [each for each in timed if each.is_missed]:
        time_again(outcome, args)
    worst = [summary.worst(timed, args.worst, peer=peer) for peer in (False, True)]
    print(summary.distribution(timed), *worst, sep="\n\n")
    well_picked = np.mean([each.slowdown(peer=False) <= OWN_LIMIT for each in timed]) >= _SHARE_WITHIN_LIMIT
    return int(failures > 0 or not well_picked or any(each.slowdown(peer=True) > PEER_LIMIT for each in timed))


if __name__ == "__main__":
    sys.exit(main())
