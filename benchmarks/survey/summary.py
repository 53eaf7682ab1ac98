"""The distribution of a survey's ratios, and its worst cases, in Markdown."""

from collections.abc import Sequence

import numpy as np

from ..report import markdown
from .timing import OWN_LIMIT, PEER_LIMIT, PICK, Outcome

_PERCENTILES = 10, 50, 90, 100


def _row(name: str, outcomes: Sequence[Outcome]) -> list[str]:
    own, peer = (np.array([each.slowdown(peer=peer) for each in outcomes]) for peer in (False, True))
    shares = [f"{(own <= OWN_LIMIT).mean():.1%}", f"{own.max():.2f}"]
    spread = [f"{each:.2f}" for each in np.percentile(peer, _PERCENTILES)]
    return [name, f"{len(outcomes):,}", *shares, *spread, str((peer > PEER_LIMIT).sum())]


def distribution(outcomes: Sequence[Outcome]) -> str:
    header = ["Family", "Problems", f"Within {OWN_LIMIT} of our best", "Worst"]
    header += ["Time over the peer's: best tenth", "Median", "Worst tenth", "Worst", f"Above {PEER_LIMIT}"]
    families = sorted({each.family for each in outcomes})
    rows = [_row(name, [each for each in outcomes if each.family == name]) for name in families]
    return markdown("Distribution", [header, *rows, _row("All", outcomes)])


def worst(outcomes: Sequence[Outcome], count: int, *, peer: bool) -> str:
    table = [["Seed", "Call", "Pick", "us", "Faster", "Times"]]
    for each in sorted(outcomes, key=lambda each: -each.slowdown(peer=peer))[:count]:
        figures = f"{each.seconds[PICK] * 1e6:,.0f}", each.fastest(peer=peer), f"{each.slowdown(peer=peer):.2f}"
        table.append([str(each.seed), f"`{each.call}`", each.picked, *figures])
    return markdown(f"Worst beside {'the peers' if peer else 'our own best'}", table)
