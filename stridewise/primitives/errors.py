"""The library's exceptions. Each also derives from the built-in one that NumPy raises in its place."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that stridewise raises."""


class ArgumentError(Error, ValueError):
    """A shape, layout or attribute value that the primitive cannot take."""


class ArgumentTypeError(Error, TypeError):
    """A dtype, or a kind of object, that the primitive cannot take."""


class AttributeTypeError(ArgumentError, ArgumentTypeError):
    """An attribute of the wrong type, which NumPy reports now as one built-in error and now as the other."""


class ScalarRangeError(ArgumentError, OverflowError):
    """A Python integer that the operation's dtype cannot hold."""


class IndexRangeError(ArgumentError, IndexError):
    """An index beyond either end of its axis."""


class TooLargeError(ArgumentError, MemoryError):
    """A result or a work buffer that cannot be allocated."""


class ConfigError(Error, ValueError):
    """A setting or an environment variable that means nothing."""


class NoImplementationError(Error):
    """Every implementation that the settings allow has declined the problem."""


class VerificationError(Error):
    """An implementation's result is further from the reference's than rounding explains."""


def unknown(what: str, word: object, choices: Iterable[str]) -> str:
    """The message for a name that is not among `choices`."""
    choices = list(choices)
    folded = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word)[:80].lower(), folded, n=1)
    hint = f" (did you mean {folded[nearest[0]]!r}?)" if nearest else ""
    return f"unknown {what} {word!r}{hint}; choose from: {', '.join(choices)}"
