"""benchdnn's command lines and shapes files, as the records that oneDNN would log for them."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...primitives.errors import ArgumentError, unknown
from ...primitives.operations import BINARY_OPERATIONS, UNARY_OPERATIONS
from ...primitives.primitive import PRIMITIVES
from . import fusions, spelling
from .records import LogRecord
from .sizes import CONVOLUTION, Sizes
from .spelling import ANY

MAX_COMBINATIONS = 1000


class BenchdnnDriver(NamedTuple):
    primitive: str
    inputs: str = "src"
    tag: str = "abx"
    auxiliary: str = ""
    """With an option's name in braces for its value."""
    defaults: tuple[tuple[str, str], ...] = ()


_DRIVERS = {
    "conv": BenchdnnDriver("convolution", "src wei", ANY, "", (("dir", "fwd_b"),)),
    "deconv": BenchdnnDriver("deconvolution", "src wei", ANY, "", (("dir", "fwd_b"),)),
    "ip": BenchdnnDriver("inner_product", "src wei", ANY, "", (("dir", "fwd_b"),)),
    "matmul": BenchdnnDriver("matmul", "src wei", ANY),
    "binary": BenchdnnDriver("binary", "src src", "abx", "alg:binary_{alg}", (("alg", "add"),)),
    "eltwise": BenchdnnDriver("eltwise", auxiliary="alg:eltwise_{alg}", defaults=(("alg", "relu"),)),
    "prelu": BenchdnnDriver("prelu", "src wei"),
    "pool": BenchdnnDriver("pooling", auxiliary="alg:pooling_{alg}", defaults=(("alg", "max"),)),
    "softmax": BenchdnnDriver(
        "softmax", auxiliary="alg:{alg} axis:{axis}", defaults=(("alg", "softmax"), ("axis", "1"))
    ),
    "lnorm": BenchdnnDriver("layer_normalization", auxiliary="flags:{flags}", defaults=(("flags", ""),)),
    "gnorm": BenchdnnDriver("group_normalization", auxiliary="flags:{flags}", defaults=(("flags", ""),)),
    "bnorm": BenchdnnDriver("batch_normalization", auxiliary="flags:{flags}", defaults=(("flags", "G"),)),
    "reduction": BenchdnnDriver(
        "reduction", auxiliary="alg:reduction_{alg} p:{p}", defaults=(("alg", "sum"), ("p", "1"))
    ),
    "reorder": BenchdnnDriver("reorder"),
    # benchdnn has no drivers for these.
    "where": BenchdnnDriver("where", "src src src"),
    "attention": BenchdnnDriver("sdpa", "query key val"),
}
_PARAMETRIZED = ("leaky_relu", "prelu", "elu", "clip", "hardsigmoid")


def _fixing(name: str, option: str, value: str) -> BenchdnnDriver:
    return _DRIVERS[name]._replace(defaults=(*_DRIVERS[name].defaults, (option, value)))


_BY_PRIMITIVE = {driver.primitive: driver for driver in _DRIVERS.values()}
DRIVERS = {
    **_DRIVERS,
    **_BY_PRIMITIVE,
    **{ours: _BY_PRIMITIVE[each.logged_name] for ours, each in PRIMITIVES.items() if each.logged_name != ours},
    **{op: _fixing("binary", "alg", each.logged) for op, each in BINARY_OPERATIONS.items()},
    **{op: _fixing("eltwise", "alg", each.logged) for op, each in UNARY_OPERATIONS.items() if op not in _PARAMETRIZED},
    "gemm": _DRIVERS["matmul"],
    "max_pool": _DRIVERS["pool"],
    "avg_pool": _fixing("pool", "alg", "avg_np"),
    "log_softmax": _fixing("softmax", "alg", "logsoftmax"),
    "rms_norm": _fixing("lnorm", "flags", "M"),
}
"""By benchdnn's names, the log's, and those of our functions that need no parameters."""

_OPTIONS = (
    "dt", "sdt", "ddt", "cfg", "bia-dt", "bia-mask", "tag", "stag", "wtag", "dtag", "strides", "dir", "mb", "alg",
    "alpha", "beta", "axis", "p", "flags", "attr-post-ops", "attr-scales", "attr-zero-points",
    # These say how to run a problem, and are passed over.
    "mode", "engine", "inplace", "skip-impl", "allow-enum-tags-only", "attr-scratchpad", "attr-fpmath",
)  # fmt: skip
_DIRECTIONS = dict.fromkeys(("fwd_b", "fwd_d", "fwd_i"), "forward_inference") | dict.fromkeys(
    ("bwd_d", "bwd_w", "bwd_wb", "bwd_dw"), "backward"
)
_ALGORITHMS = {"avg_np": "avg_exclude_padding", "avg_p": "avg_include_padding"}
_NAMED_DIMS = [head + tail for head in ("nc", "oi", "goi") for tail in ("", "w", "hw", "dhw")]
_POLICIES = {"common": 0, "per_oc": 2, "per_tensor": -1, "per_dim_01": 3} | {f"per_dim_{i}": 1 << i for i in range(4)}


def words_of(line: str) -> list[str]:
    """Up to any comment. Quotes keep a name together."""
    tokens = re.findall(r'#|(?:[^\s"#]+|"[^"]*"?)+', line)
    return [word for word in itertools.takewhile("#".__ne__, tokens) if word != "\\"]


class BenchdnnReader:
    """Takes words in order. As in benchdnn, a driver and its options hold for all the descriptors that follow."""

    def __init__(self) -> None:
        self._driver: BenchdnnDriver | None = None
        self._options: dict[str, list[str]] = {}

    def read(self, word: str) -> Iterator[tuple[str, LogRecord]]:
        """Nothing, or for a descriptor a title and a record for each combination of the options' values."""
        name, has_value, value = word.removeprefix("--").partition("=")
        name = name.lower()
        if name in DRIVERS and not has_value:
            self._driver = DRIVERS[name]
        elif word.lower() == "--reset":
            self._options = {}
        elif word.startswith("-"):
            if (name := name.replace("_", "-")) not in _OPTIONS or not has_value:
                choices = [
                    *[f"--{each}=" for each in (*_OPTIONS, "batch")],
                    *[f"--{each}" for each in (*_DRIVERS, "reset")],
                ]
                raise ArgumentError(unknown("option", word.partition("=")[0] + has_value, choices))
            self._options[name] = value.replace("'", "").replace('"', "").split(",")
        elif not any(map(str.isdigit, word)):
            raise ArgumentError(unknown("primitive", word, DRIVERS))
        else:
            yield from self._problems(word)

    def _problems(self, word: str) -> Iterator[tuple[str, LogRecord]]:
        sizes = re.split(r"(?<=[0-9_])n(?![0-9]+k[0-9])|\*", word.lower(), maxsplit=1)[0].rstrip("_")
        driver = self._driver or _implied_driver(sizes)
        if math.prod(map(len, self._options.values())) > MAX_COMBINATIONS:
            raise ArgumentError(f"the options' values have more than the limit of {MAX_COMBINATIONS} combinations")
        for values in itertools.product(*self._options.values()):
            options = {name: value for name, value in zip(self._options, values) if value}
            title = " ".join([driver.primitive, *[f"--{name}={value}" for name, value in options.items()], word])
            yield title, _record(driver, dict(driver.defaults) | options, sizes)


def _implied_driver(sizes: str) -> BenchdnnDriver:
    """Shapes files do not name theirs."""
    if re.fullmatch(r"([0-9]+x)+([0-9]+):([0-9]+x)*\2x[0-9]+(:[0-9x]+)?", sizes):
        return _DRIVERS["matmul"]
    if "oc" in sizes and re.search("k[dhw]", sizes):
        return _DRIVERS["conv"]
    raise ArgumentError(f"name the primitive before {sizes!r}; choose from: {', '.join(_DRIVERS)}")


def _tag(tag: str, rank: int) -> str:
    """In the letters of the log. "x" stands for the dims that are not named."""
    if any(map(str.isdigit, tag)):
        return ANY
    tag, letters = tag.lower(), "abcdefghijklmnopqrstuvwxyz"[:rank]
    named = next((each for each in (*_NAMED_DIMS, "tnc") if sorted(each) == sorted(tag)), None)
    if named:
        return "".join("abcdef"[named.index(letter)] for letter in tag)
    if "x" in tag:
        rest = "".join(letter for letter in letters if letter not in tag)
        return "".join(rest if letter == "x" else letter * (letter in letters) for letter in tag)
    return tag


def _spread(option: str, text: str, count: int) -> list[str]:
    """An entry for each tensor, from that or from one for all."""
    entries = text.split(":")
    if len(entries) not in (1, count):
        raise ArgumentError(f"--{option}={text} must have one entry or {count}")
    return entries * (count // len(entries))


def _record(driver: BenchdnnDriver, options: dict[str, str], sizes: str) -> LogRecord:
    arguments, direction = [*driver.inputs.split(), "dst"], options.get("dir", "fwd_i").lower()
    if sizes[:1].isdigit():
        ranks = [len(spelling.dims(sizes.partition(":")[0]))] * len(arguments)
    elif driver.primitive == "matmul":
        ranks = [2 + ("b" in sizes)] * 3
    else:
        if spelling.integer(options.get("mb", "0")):
            sizes = f"mb{options['mb']}" + re.sub("mb[0-9]+", "", sizes)
        named = Sizes(sizes, CONVOLUTION)
        ranks = [2 + len(named.spatial) + (each == "wei" and named["g"] > 1) for each in arguments]
        ranks[-1] = 2 if driver.primitive == "inner_product" else ranks[-1]

    joined = ":".join(re.findall(r"(?i)(?:bf|[fsu])[0-9]+", options.get("cfg", "f32")))
    types = _spread("dt", options.get("dt", joined), len(arguments))
    types[:-1] = _spread("sdt", options["sdt"], len(arguments) - 1) if "sdt" in options else types[:-1]
    types[-1] = options.get("ddt", types[-1])
    types[0] = "boolean" if driver.primitive == "where" and "sdt" not in options else types[0]
    tag = options.get("tag", driver.tag).partition(":")[0]
    tags = [*_spread("stag", options.get("stag", tag), len(arguments) - 1), options.get("dtag")]
    tags[-1] = tags[-1] or (tag if driver.tag == ANY or driver.primitive == "reorder" else tags[0])
    tags[1] = options.get("wtag", tag) if arguments[1] == "wei" and driver.tag == ANY else tags[1]
    strides = _spread("strides", options.get("strides", ""), len(arguments))
    descriptors = [
        f"{argument}:{type_word}::blocked:{'' if given else _tag(letters or '', rank)}:{given}:f0"
        for argument, type_word, letters, rank, given in zip(arguments, types, tags, ranks, strides)
    ]
    bias = options.get("bia-dt", "f32" if direction == "fwd_b" else "undef")
    mask = f"_mask{options.get('bia-mask', 2)}" * (driver.primitive == "matmul")
    descriptors.append(f"bia:{bias}::blocked:::f0{mask}")

    algorithm = options.get("alg", "").lower().removeprefix(f"{driver.primitive}_")
    auxiliary = driver.auxiliary.format_map(options | {"alg": _ALGORITHMS.get(algorithm, algorithm)})
    if driver.primitive == "softmax":
        spelling.lookup("algorithm", algorithm, dict.fromkeys(("softmax", "logsoftmax", "accurate", "log")))
    if "alpha" in options or "beta" in options:
        auxiliary += f" alpha:{options.get('alpha', 0)} beta:{options.get('beta', 0)}"
    propagation = spelling.lookup("direction", direction, _DIRECTIONS)
    attributes = _attributes(options, ranks[-1] if driver.primitive == "matmul" else None)
    if driver.primitive == "sdpa":
        attributes += f" attr-score-scale:{max(1, spelling.dims(sizes.partition(':')[0])[-1]) ** -0.5}"
    return LogRecord(
        False, "cpu", driver.primitive, "", propagation, " ".join(descriptors), attributes, auxiliary, sizes
    )


def _mask(policy: str, policies: dict[str, int]) -> str:
    return policy if policy.isdigit() else str(spelling.lookup("policy", policy, policies))


def _attributes(options: dict[str, str], matrix_rank: int | None) -> str:
    """The log has masks where benchdnn has policies, and a prefix on each algorithm."""
    post_ops = []
    for entry in filter(None, re.split(r"(?<![0-9]e)[+;]", options.get("attr-post-ops", "").lower())):
        word, *texts = entry.split(":")
        word = word.removeprefix("binary_").removeprefix("eltwise_")
        is_binary = f"binary_{word}" in fusions.BINARY_OPS
        if len(texts) > is_binary and (is_binary or word == "prelu"):
            texts[is_binary] = _mask(texts[is_binary], _POLICIES)
        texts[2:] = [] if is_binary and texts[2:] in (["abx"], [ANY]) else texts[2:]
        prefix = "binary_" if is_binary else "" if word in ("sum", "prelu") else "eltwise_"
        post_ops.append(":".join([prefix + word, *texts]))
    found = [f"attr-post-ops:{'+'.join(post_ops)}"] * bool(post_ops)
    policies = _POLICIES | (
        {"per_oc": 1 << matrix_rank - 1, "per_ocic": 3 << max(0, matrix_rank - 2)} if matrix_rank else {"per_oc": 1}
    )
    for name in ("attr-scales", "attr-zero-points"):
        entries = []
        for entry in filter(None, options.get(name, "").lower().split("+")):
            argument, policy, *rest = (entry + ":common" * (":" not in entry)).split(":")
            entries.append(
                ":".join([argument, _mask(policy, policies), "f32", *[each for each in rest if "x" in each]])
            )
        found += [f"{name}:{'+'.join(entries)}"] * bool(entries)
    return " ".join(found)
