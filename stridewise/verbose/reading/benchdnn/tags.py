"""benchdnn's names for layouts."""

import re

from ....primitives.errors import ArgumentError
from ...writing.words import LETTERS
from ..spelling import ANY

_NAMED_DIMS = [head + tail for head in ("nc", "oi", "goi") for tail in ("", "w", "hw", "dhw")] + ["tn", "tnc"]


def logged_tag(tag: str, rank: int) -> str:
    """In the letters of the log, or empty for C order. "x" stands for the dims that are not named."""
    if tag.lower() in (ANY, "undef"):
        return ANY
    if blocked := re.fullmatch(r"([a-zA-Z]+)(?:[0-9]+[a-z])+", tag):
        if "x" not in blocked[1] and len(blocked[1]) != rank:
            raise ArgumentError(f"the tag {tag!r} does not fit a tensor of rank {rank}")
        return tag
    tag, letters = tag.lower(), LETTERS[:rank]
    if not re.fullmatch("[a-z]*", tag):
        raise ArgumentError(f"expected a tag such as abx, nhwc or aBx16b, not {tag!r}")
    if tag == "abx":
        return ""
    if named := next((each for each in _NAMED_DIMS if sorted(each) == sorted(tag)), None):
        return "".join(LETTERS[named.index(letter)] for letter in tag)
    if "x" in tag:
        rest = "".join(letter for letter in letters if letter not in tag)
        return "".join(rest if letter == "x" else letter * (letter in letters) for letter in tag)
    return tag
