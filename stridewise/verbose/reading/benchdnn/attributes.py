"""benchdnn's --attr-* options in the words of the log, which has masks for policies and a prefix on each algorithm."""

import re
from collections.abc import Mapping

from ....primitives.errors import ArgumentError
from .. import fusions, spelling
from .tags import logged_tag

Policies = Mapping[str, Mapping[str, int]]
"""By argument, the masks of the policies that a driver gives its own meaning."""

_MASKS = {"common": 0, "host_scalar": 0, "per_oc": 2, "per_tensor": -1, "per_dim_01": 3}
_MASKS |= {f"per_dim_{dim}": 1 << dim for dim in range(4)}
_ENTRY_END = re.compile(r"(?<![0-9]e)[+;]")


def _mask(policy: str, own: Mapping[str, int]) -> str:
    return policy if policy.isdigit() else str(spelling.lookup("policy", policy, {**_MASKS, **own}))


def post_op_entries(text: str) -> list[tuple[str, list[str]]]:
    """Each post-op's algorithm as it is logged, and the fields that follow it."""
    entries = []
    for entry in filter(None, _ENTRY_END.split(text)):
        word, *fields = entry.split(":")
        word = fusions.plain_algorithm(word)
        # "pow" is of both kinds. A binary post-op's first field is a type, and an element-wise one's a number.
        prefixes = ("", "binary_", "eltwise_") if fields and fields[0][:1].isalpha() else ("", "eltwise_", "binary_")
        known = (each + word for each in prefixes if each + word in fusions.POST_OPS or each + word in spelling.LACKING)
        word = next(known, word if word.startswith(prefixes[1:]) else f"eltwise_{word}")
        spelling.lookup("post-op", word, fusions.POST_OPS)
        entries.append((word, fields))
    return entries


def post_ops(text: str, policies: Policies, rank: int) -> list[str]:
    """`rank` is the result's."""
    found = []
    for word, fields in post_op_entries(text):
        if word in fusions.BINARY_OPS and len(fields) > 1:  # dtype:policy[:tag[:strides]]
            fields[1] = _mask(fields[1], policies.get("binary", {}))
            fields[2:3] = ["" if tag.lower() == spelling.ANY else logged_tag(tag, rank) for tag in fields[2:3]]
        elif word == "prelu" and fields:
            fields = [_mask(fields[0], {}), logged_tag("axb", rank)]
        found.append(":".join([word, *fields]))
    return found


def quantization(text: str, policies: Policies, default_type: str) -> list[str]:
    """From argument:policy[:value][:type[:groups]]. The value is dropped, as the log has none."""
    found = []
    for entry in filter(None, _ENTRY_END.split(text.lower())):
        argument, policy, *fields = (entry + ":common" * (":" not in entry)).split(":")
        if fields and re.fullmatch(r"[-+0-9.e]+\*?", fields[0]):
            fields.pop(0)
        if len(fields) > 2:
            raise ArgumentError(f"expected argument:policy[:value][:type[:groups]], not {entry!r}")
        if not fields or "x" in fields[0]:
            fields.insert(0, default_type)
        found.append(":".join([argument, _mask(policy, policies.get(argument.removesuffix("0"), {})), *fields]))
    return found
