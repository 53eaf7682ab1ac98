"""Counts, by reason, the problems in files that `check` and `bench` do not run."""

from typing import Any

from .console import shortened


class Skips:
    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Any]] = {}

    def add(self, reason: object, place: str, count: int = 1) -> None:
        """A list of valid names is cut from the reason, as it would swamp a table."""
        text = shortened(str(reason).partition("; choose from: ")[0])
        self._rows.setdefault(text, {"reason": text, "problems": 0, "first": place})["problems"] += count

    @property
    def total(self) -> int:
        return sum(row["problems"] for row in self._rows.values())

    def rows(self) -> list[dict[str, Any]]:
        """The commonest first."""
        return sorted(self._rows.values(), key=lambda row: -row["problems"])
