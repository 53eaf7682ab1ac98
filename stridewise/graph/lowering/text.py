"""Operators on strings, which are arrays of Python objects."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..model import GraphError
from .ml.patterns import Regex
from .ml.tables import (
    Floats,
    Integers,
    Runner,
    Strings,
    builds,
    check_among,
    check_indices,
    check_lengths,
    either,
    finder,
    full,
    items_of,
)
from .registry import lowers

_ON_STRINGS = "{} works on strings"


def _strings(x: np.ndarray) -> np.ndarray:
    return np.array(items_of(x), object).reshape(x.shape)


def _padded(rows: Sequence[Strings], shape: Sequence[int], padding: str) -> np.ndarray:
    """With a new last dim, as long as the longest row."""
    result = full((len(rows), max(map(len, rows), default=0)), padding, object)
    for target, row in zip(result, rows):
        target[: len(row)] = row
    return result.reshape(*shape, result.shape[1])


@lowers("StringConcat", on_arrays=True, why=_ON_STRINGS)
def _concat(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.add(
        _strings(first), _strings(second), out=full(np.broadcast_shapes(first.shape, second.shape), "", object)
    )


@lowers("StringSplit", on_arrays=True, why=_ON_STRINGS)
def _split(x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1) -> tuple[np.ndarray, np.ndarray]:
    """An empty string has no parts."""
    rows: list[list[str]] = [text.split(delimiter or None, maxsplit) if text else [] for text in items_of(x)]
    rows = rows if delimiter else [[part.rstrip() for part in row] for row in rows]
    return _padded(rows, x.shape, ""), np.array(list(map(len, rows)), np.int64).reshape(x.shape)


@builds("RegexFullMatch", _ON_STRINGS)
def _full_match(*, pattern: str = "") -> Runner:
    regex = Regex(pattern)
    return lambda x: np.array(list(map(regex.matches, items_of(x))), bool).reshape(x.shape)


def _lower(text: str) -> str:
    """Each character alone, and into one character, as C does it."""
    return text.lower() if text.isascii() else "".join([each.lower()[0] for each in text])


def _upper(text: str) -> str:
    if text.isascii():
        return text.upper()
    return "".join([next(form for form in (each.upper(), each.title(), each) if len(form) == 1) for each in text])


@builds("StringNormalizer", _ON_STRINGS)
def _normalizer(
    *, case_change_action: str = "NONE", is_case_sensitive: int = 0, stopwords: Strings = (), locale: str = ""
) -> Runner:
    actions: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": _lower, "UPPER": _upper}
    check_among("case_change_action", case_change_action, actions)
    changed, compared = actions[case_change_action], actions["NONE" if is_case_sensitive or not stopwords else "LOWER"]
    dropped = set(map(compared, stopwords))

    def run(x: np.ndarray) -> np.ndarray:
        if not x.ndim or x.shape[:-1] not in ((), (1,)):
            raise GraphError(f"its input must be a vector or one row, not of shape {x.shape}")
        kept = [changed(text) for text in items_of(x) if compared(text) not in dropped]
        return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)

    return run


def _matches(regex: Regex, text: str, fewest: int) -> Iterator[str]:
    position = 0
    while span := regex.longest(text, position):
        start, end = span
        if end - start >= fewest:
            yield text[start:end]
        position = end if end - start >= fewest else start + 1


def _between(regex: Regex, text: str) -> Iterator[str]:
    """An empty separator takes the character after it along, as in ONNX Runtime."""
    position = 0
    while span := regex.longest(text, position):
        yield text[position : span[0]]
        position = max(span[1], span[0] + 1)
    yield text[position:]


@builds("com.microsoft.Tokenizer", _ON_STRINGS)
def _tokenizer(*, mark: int, mincharnum: int, pad_value: str, separators: Strings = (), tokenexp: str = "") -> Runner:
    """Tokens are what `tokenexp` matches, or what is left when each of the `separators` has split the text in turn."""
    by_character = list(separators) == [""] if separators else tokenexp == "."
    if not separators and not tokenexp:
        raise GraphError("it has neither separators nor tokenexp")
    if mincharnum < 1 or (by_character and mincharnum > 1):
        raise GraphError(f"mincharnum must be positive, and 1 for single characters, not {mincharnum}")
    regexes = list(map(Regex, separators or [tokenexp]))

    def tokens_of(text: str) -> list[str]:
        if by_character or not separators:
            return list(text if by_character else _matches(regexes[0], text, mincharnum))
        tokens = [text]
        for regex in regexes:
            tokens = [part for token in tokens for part in _between(regex, token) if len(part) >= mincharnum]
        return tokens

    def run(x: np.ndarray) -> np.ndarray:
        if x.ndim not in (1, 2) or x.dtype.kind not in "OSU":
            raise GraphError(f"its input must be a vector or a matrix of strings, not {x.dtype} of shape {x.shape}")
        rows = list(map(tokens_of, items_of(x)))
        return _padded([["\x02", *row, "\x03"] for row in rows] if mark and any(rows) else rows, x.shape, pad_value)

    return run


@builds("TfIdfVectorizer")
def _tf_idf(
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Integers,
    ngram_indexes: Integers,
    pool_strings: Strings = (),
    pool_int64s: Integers = (),
    weights: Floats = (),
) -> Runner:
    """The pool's n-grams make a trie, with a level for each word. A prefix is known by its place in its level."""
    check_among("mode", mode, ["TF", "IDF", "TFIDF"])
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise GraphError(f"it counts {min_gram_length}- to {max_gram_length}-grams, with up to {max_skip_count} skips")
    words, pool = np.unique(either(pool_strings, pool_int64s, "pool"), return_inverse=True)
    bounds = list(itertools.pairwise([*ngram_counts, len(pool)]))
    if not bounds or any(not 0 <= start <= end or (end - start) % n for n, (start, end) in enumerate(bounds, 1)):
        raise GraphError(f"ngram_counts={ngram_counts} does not cut a pool of {len(pool)} into whole n-grams")
    grams = [pool[start:end].reshape(-1, n) for n, (start, end) in enumerate(bounds, 1)]
    columns, firsts = np.array(ngram_indexes, np.int64), np.cumsum([0, *map(len, grams)])
    check_lengths(ngrams=range(firsts[-1]), ngram_indexes=columns[: firsts[-1]])
    check_lengths(ngram_indexes=columns, weights=weights or columns)
    check_indices("ngram_indexes", columns, np.inf)
    find, width = finder(words), int(columns.max()) + 1
    scales = np.array(weights if weights and mode != "TF" else [1] * len(columns), np.float32)
    prefixes, levels = [np.zeros(len(each), np.int64) for each in grams], []
    for level in range(min(max_gram_length, len(grams))):
        keys = [prefix * len(words) + each[:, level] for prefix, each in zip(prefixes[level:], grams[level:])]
        known = np.append(np.unique(np.concatenate(keys)), np.iinfo(np.int64).max)  # which no search can pass
        prefixes[level:] = [np.searchsorted(known, each) for each in keys]
        ending = np.full(len(known), -1)
        if level + 1 >= min_gram_length:
            ending[prefixes[level]] = np.arange(firsts[level], firsts[level + 1])
        levels.append((known, ending))

    def found_in(rows: np.ndarray, step: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows and the numbers of the n-grams whose words are `step` apart. Single words count at step 1."""
        row, at = np.nonzero(rows >= 0)
        prefix = np.zeros_like(row)
        for level, (known, ending) in enumerate(levels):
            word = np.where(at < rows.shape[1], rows[row, np.minimum(at, rows.shape[1] - 1)], -1)
            prefix = np.searchsorted(known, keys := prefix * len(words) + word)
            going = (word >= 0) & (known[prefix] == keys)
            row, at, prefix = row[going], at[going] + step, prefix[going]
            if level or step == 1:
                yield row[ending[prefix] >= 0], ending[prefix][ending[prefix] >= 0]

    def run(x: np.ndarray) -> np.ndarray:
        if x.ndim > 2:
            raise GraphError(f"its input must be a vector or a matrix, not of shape {x.shape}")
        rows = np.atleast_2d(find(x))
        result = full((len(rows), width), 0, np.float32)
        for step in range(1, min(max_skip_count + 1, rows.shape[1]) + 1):
            for row, gram in found_in(rows, step):
                if mode == "IDF":
                    result[row, columns[gram]] = scales[gram]
                else:
                    np.add.at(result, (row, columns[gram]), scales[gram])
        return result if x.ndim == 2 else result[0]

    return run
