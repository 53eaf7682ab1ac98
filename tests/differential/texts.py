"""Single operators on strings."""

import itertools

from .classical import GROUP, WORDS, drawn, single, sometimes
from .judging import family

_LETTERS = "aaabbbAB1_-.  ,\n\téÉßΣςᾳ中"
_PARTS = [
    *"aabbA1 é.,-", r"\.", r"\w", r"\W", r"\d", r"\s", r"\S", r"\n", r"\x61", r"\x{e9}", r"\142", r"\pL", r"\p{Lu}",
    r"\PL", r"\p{^Ll}", "[ab]", "[^a ]", "[a-zA-Z0-9_]", r"[\w-]", r"[^\s\d]", "[]a]", "[[:alpha:]]", "[[:^punct:]1]",
    r"\Qa.\E",
]  # fmt: skip
_ASSERTIONS = ["^", "$", r"\b", r"\A", r"\z", "(?i)", "(?s)", "(?m)", "(?-i)"]


def _texts(random, shape, longest=12, letters=_LETTERS):
    choices = ["".join(random.choices(letters, k=random.randint(0, longest))) for _ in range(40)]
    return drawn(random, choices, shape, object)


def _shape(random, ranks):
    return [random.randint(1, 4) for _ in range(random.choice(ranks))]


def _pattern(random, depth=1):
    def part():
        if random.random() < 0.15:
            return random.choice(_ASSERTIONS)
        group = depth and random.random() < 0.25
        core = f"({random.choice(['', '?:', '?i:'])}{_pattern(random, depth - 1)})" if group else random.choice(_PARTS)
        return core + random.choice(["", "", "", "+", "+", "*", "?", "{1,2}", "{2}", "+?"])

    return "|".join("".join(part() for _ in range(random.randint(1, 3))) for _ in range(random.choice([1, 1, 2, 3])))


@family(GROUP, "StringConcat", weight=0.5)
def _concat(random):
    shape = _shape(random, [0, 1, 2, 3])
    other = [random.choice([1, size]) for size in shape[random.randint(0, len(shape)) :]]
    return single("StringConcat", *random.sample([_texts(random, shape), _texts(random, other)], 2))


@family(GROUP, "StringSplit")
def _split(random):
    attributes = sometimes(random, delimiter=random.choice(["", " ", ",", "ab", "é"]), maxsplit=random.randint(0, 3))
    x = _texts(random, _shape(random, [0, 1, 2]), letters=random.choice([_LETTERS, "ab, ", "aé  "]))
    has_other_space = not attributes.get("delimiter") and any({*"\t\n"} & {*each} for each in x.flat)
    listed = "StringSplit without a delimiter" * has_other_space
    return single("StringSplit", x, outputs=2, trial={"listed": listed}, **attributes)


@family(GROUP, "RegexFullMatch", weight=2)
def _full_match(random):
    return single("RegexFullMatch", _texts(random, [8, 8], longest=3), pattern=_pattern(random))


@family(GROUP, "StringNormalizer")
def _normalizer(random):
    x = _texts(random, random.choice([[1], [9], [1, 1], [1, 9]]), longest=3, letters=_LETTERS + "İ")
    attributes = sometimes(
        random,
        case_change_action=random.choice(["NONE", "LOWER", "UPPER"]),
        is_case_sensitive=random.randint(0, 1),
        stopwords=[random.choice([str, str.upper, str.lower])(each) for each in random.choices(x.ravel(), k=3)],
    )
    return single("StringNormalizer", x, opset=random.choice([10, 21]), locale="C.UTF-8", **attributes)


@family(GROUP, "Tokenizer", weight=3)
def _tokenizer(random):
    way = random.choice(
        [
            {"tokenexp": _pattern(random)},
            {"tokenexp": _pattern(random)},
            {"tokenexp": random.choice([".", "[a-zA-Z0-9_]+", r"\b\w\w+\b", r"\w+|[^\w\s]"])},
            {"separators": random.sample([" ", ",", r"\.", r"\s+", "a|ab", "é", r"\W"], random.randint(1, 3))},
            {"separators": random.choice([[""], [" *"], [r"\b", " "]])},
        ]
    )
    fewest = 1 if way in ({"tokenexp": "."}, {"separators": [""]}) else random.randint(1, 3)
    x = _texts(random, _shape(random, [1, 2]))
    return single("com.microsoft.Tokenizer", x, mark=random.randint(0, 1), mincharnum=fewest, pad_value="#", **way)


@family(GROUP, "TfIdfVectorizer", weight=2)
def _tf_idf(random):
    dtype, longest = random.choice([object, "int32", "int64"]), random.randint(1, 3)
    words = WORDS[:4] if dtype is object else [3, -1, 0, 7]
    every = [list(itertools.product(words[:3], repeat=n)) for n in range(1, longest + 1)]
    grams = [random.sample(each, random.randint(each is every[-1], min(len(each), 9))) for each in every]
    pools = [[word for gram in each for word in gram] for each in grams]
    count, (least, most) = sum(map(len, grams)), sorted(random.choices(range(1, longest + 1), k=2))
    columns = random.choice([list(range(count)), random.sample(range(count), count)])
    weights, mode = sometimes(random, weights=[random.random() for _ in columns]), random.choice(["TF", "IDF", "TFIDF"])
    reweighed = mode != "TF" and len(weights) and columns != sorted(columns)
    return single(
        "TfIdfVectorizer",
        drawn(random, words, random.choice([[1], [12], [1, 5], [3, 12], [2, 0]]), dtype),
        opset=random.choice([9, 21]),
        mode=mode,
        min_gram_length=least,
        max_gram_length=most,
        max_skip_count=random.choice([0, 0, 1, 2, 20]),
        ngram_counts=[0, *itertools.accumulate(map(len, pools[:-1]))],
        ngram_indexes=columns,
        trial={"listed": "TfIdfVectorizer's `weights` are in the order of the pool" * reweighed},
        **{"pool_strings" if dtype is object else "pool_int64s": list(itertools.chain(*pools))},
        **weights,
    )
