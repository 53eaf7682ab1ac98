"""Regular expressions in RE2's syntax, which is ONNX's, run by Python's `re`."""

import itertools
import re
import sys
import unicodedata
from functools import cache

from ...model import GraphError

_Ranges = list[tuple[int, int]]
_NAMED = {
    "alnum": "09AZaz", "alpha": "AZaz", "ascii": "\0\x7f", "blank": "\t\t  ", "cntrl": "\0\x1f\x7f\x7f", "digit": "09",
    "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\r  ", "upper": "AZ",
    "word": "09AZ__az", "xdigit": "09AFaf", "d": "09", "s": "\t\n\f\r  ", "w": "09AZ__az", "Any": "\0\U0010ffff",
}  # fmt: skip
"""The first and the last character of each range, in order. RE2's classes hold only ASCII, but for those of \\p."""
_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_MEMBER = re.compile(rf"\[:\^?\w+:\]|{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^]\\])*+\]|\(\?(?:P?<\w+>|[-ims]*[:)])?"
    rf"|(?:[*+?]|\{{\d+(?:,\d*)?\}})[?+]?|{_ESCAPE}|.",
    re.DOTALL,
)
_ASSERTIONS = {r"\b": r"(?a:\b)", r"\B": r"(?a:(?!\b))", r"\A": r"\A", r"\z": r"\Z"}


@cache
def _categories() -> list[tuple[str, int, int]]:
    """Each run of characters that are of one Unicode category."""
    runs, start = [], 0
    for category, members in itertools.groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        count = sum(1 for _ in members)
        runs.append((category, start, start + count - 1))
        start += count
    return runs


def _ranges(name: str) -> _Ranges:
    if name in _NAMED:
        return list(zip(map(ord, _NAMED[name][::2]), map(ord, _NAMED[name][1::2])))
    if found := [(first, last) for kind, first, last in _categories() if kind != "Cn" and name in (kind, kind[0])]:
        return found
    raise re.error(f"the class {name!r} is not supported")


def _class(token: str) -> str | None:
    """In brackets, if the token names one."""
    if not token.startswith("[:") and not re.match(r"\\[dswpDSWP]", token):
        return None
    name = token[2:].strip("{}:]") or token[1].lower()
    ranges = "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in _ranges(name.removeprefix("^")))
    return f"[^{ranges}]" if name.startswith("^") != token[1].isupper() else f"[{ranges}]"


def _literal(token: str) -> str:
    if number := re.fullmatch(r"\\x\{?([0-9a-fA-F]+)\}?|\\(0[0-7]*|[0-7]{2,3})", token):
        return rf"\U{int(number[1], 16) if number[1] else int(number[2], 8):08x}"
    if token == "\\" or (token[1:2].isalnum() and token[1] not in "afnrtv"):
        raise re.error(f"the escape {token} is not supported")
    return token if len(token) > 1 else re.escape(token)


def _one_character(token: str) -> str:
    if not token.startswith("["):
        return token if token == "." else _class(token) or _literal(token)
    if len(token) == 1:
        raise re.error("a [ is not closed")
    negated = token[1] == "^"
    members, choices = _MEMBER.findall(token[1 + negated : -1]), []
    while members:
        first = last = members.pop(0)
        if not _class(first) and len(members) > 1 and members[0] == "-":
            last, members = members[1], members[2:]
        choices.append(_class(first) or f"[{_literal(first)}-{_literal(last)}]")
    return f"(?!{'|'.join(choices)})(?s:.)" if negated else f"(?>{'|'.join(choices)})"


def _translated(pattern: str) -> tuple[str, set[str]]:
    """In Python's syntax, with its parts that each match one character.

    RE2 lets flags change anywhere up to the end of a group. So each part is given the flags that hold for it.
    """
    parts, characters, flags = [], set(), [""]
    for token in _TOKEN.findall(pattern):
        is_repeat = token[0] in "*+?" or (token[0] == "{" and len(token) > 1)
        if token == "(?" or (is_repeat and token[1:].endswith("+")):
            raise re.error("lookaround, possessive repeats and flags other than i, m and s are not supported")
        if token[0] == "(":
            added, _, removed = token[2:-1].partition("-") if "<" not in token else ("", "", "")
            changed = "".join(sorted({*flags[-1], *added} - {*removed}))
            flags[-1:] = [changed] if token.endswith(")") else [flags[-1], changed]
            parts.append("" if token.endswith(")") else "(?:")
        elif is_repeat or token in "|)":
            flags = flags[:-1] or flags if token == ")" else flags
            parts.append(token)
        elif token in "^$":
            parts.append(f"(?m:{token})" if "m" in flags[-1] else r"\A" if token == "^" else r"\Z")
        elif token in _ASSERTIONS:
            parts.append(_ASSERTIONS[token])
        else:
            is_quoted = token.startswith(r"\Q")
            for each in map(re.escape, token[2:].removesuffix(r"\E")) if is_quoted else [_one_character(token)]:
                parts.append(f"(?{flags[-1]}:{each})")
                characters.add(parts[-1])
    return "".join(parts), characters


class Regex:
    def __init__(self, pattern: str) -> None:
        try:
            translated, characters = _translated(pattern)
            self._plain = re.compile(translated)
        except (re.error, OverflowError, RecursionError) as error:
            raise GraphError(f"the pattern {pattern!r:.200} cannot be used: {getattr(error, 'msg', error)}") from None
        self._to_last_but_one = re.compile(rf"(?:{translated})(?=(?s:.)\Z)")
        self._reach = re.compile(f"(?:{'|'.join(sorted(characters))})*+")

    def matches(self, text: str) -> bool:
        return self._plain.fullmatch(text) is not None

    def longest(self, text: str, position: int) -> tuple[int, int] | None:
        """The span of the longest of the leftmost matches, where Python's would be the first that it finds.

        So each later end is tried, as far as the characters that the pattern can match go on. The character after that
        end stays in view, for assertions.
        """
        if position > len(text) or not (found := self._plain.search(text, position)):
            return None
        start, least = found.span()
        most = reach.end() if (reach := self._reach.match(text, least)) else least
        for end in range(most, least, -1):
            if (
                self._to_last_but_one.match(text, start, end + 1)
                if end < len(text)
                else self._plain.fullmatch(text, start)
            ):
                return start, end
        return start, least
