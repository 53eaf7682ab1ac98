"""docs/operators.md, made from the exported schema alone."""

import json
from collections.abc import Iterable, Iterator, Sequence

from ..primitives import dtypes
from ..primitives.attributes import Json

_INTRODUCTION = """\
# Operators

This page is the output of `stridewise schema --markdown`. [Primitives](primitives.md) has the rules that relate
arguments to each other: shapes, type promotion and layouts.

## The schema

`sw.schema()` and `stridewise schema` give the same facts as JSON. They are read from the definitions that validate
each call, and are the same on every machine. Fields and operators may be added; any other change raises `version`.

| Field | Content |
|---|---|
| `version`, `stridewise` | The version of this format, {version}, and the library's |
| `operators` | By the name of the function in `sw`. `sw.eltwise(op, ...)` calls those whose primitive is `eltwise` |
| `post_ops` | By the name of the function in `sw.post`; each has a `summary`, `tensors` and `attributes` |
| An operator | Those three, its `primitive`, `implementations` for all CPUs, best first, and `takes_post_ops` (true) |
| A tensor | `name`, `direction`, `role` (in logs), `optional`, `dtypes`, `ranks` (`min`, `max`), `quantizable` |
| An attribute | `name`, `type`, `required`, `default`, `allowed` (a JSON Schema), `type_from` |

What the schema rules out is always an error. What it allows must still fit the other arguments: `subtract` takes one
bool tensor but not two, and only the `sum`, `mean` and `prod` of `reduce` take complex ones. `type_from` names the
fields whose dtype an attribute must suit: gemm's `alpha` is whole for integers, and may be complex for complex ones.
The `name` of a tensor or an attribute is its keyword in the function.

| Attribute type | Meaning |
|---|---|
| `boolean`, `integer`, `choice`, `dtype` | One of the allowed values |
| `float` | A finite number |
| `scalar` | A number that is converted as `type_from` decides |
| `axis`, `axes` | A dim of `x`, or several different ones. Negative ones count from the end |
| `per_dim` | One integer for all the spatial dims of `x`, or one for each |
| `padding` | The same, where an entry may be a (before, after) pair, or a word |
| `activations` | [Names](primitives.md#recurrences) joined by `+`, each with any parameters after colons |
| `layout` | A [tag](primitives.md#layouts) with a letter for each dim of `x` |
"""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else ""


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _dtypes(names: list[str]) -> str:
    missing = [name for name in dtypes.NAMES if name not in names]
    return ", ".join(names) if len(names) < len(missing) else "all" + f" but {', '.join(missing)}" * bool(missing)


def _allowed(values: Json) -> str:
    if "anyOf" in values:
        return " or ".join(map(_allowed, values["anyOf"]))
    if "enum" in values:
        return "any dtype" if values["enum"] == list(dtypes.NAMES) else _code(values["enum"])
    if values["type"] == "array":
        counts = " to ".join(map(str, sorted({values["minItems"], values["maxItems"]})))
        return f"[{counts} of {_allowed(values['items'])}]"
    least = values.get("minimum", -1)
    return values["type"].replace("null", "None") + f" ≥ {least:g}" * (least >= 0)


def _default(attribute: Json) -> str:
    value = attribute["default"]
    return "required" if attribute["required"] else f"`{json.dumps(value) if isinstance(value, str) else value}`"


def _arguments(entry: Json) -> Iterator[str]:
    tensors = [
        (
            f"`{each['name']}`" + ", optional" * each["optional"],
            each["role"],
            _dtypes(each["dtypes"]) + ", or `Quantized`" * each["quantizable"],
            f"{each['ranks']['min']} to {each['ranks']['max']}",
        )
        for each in entry["tensors"]
    ]
    yield _table(("Tensor", "Role", "Dtypes", "Ranks"), tensors)
    attributes = [
        (
            f"`{each['name']}`",
            each["type"] + f", by {_code(each['type_from'])}" * bool(each["type_from"]),
            _default(each),
            _allowed(each["allowed"]),
        )
        for each in entry["attributes"]
    ]
    yield _table(("Attribute", "Type", "Default", "Allowed"), attributes)


def _sections(entries: Json, prefix: str) -> Iterator[str]:
    """Those that differ only in their summaries share a section."""
    alike: dict[str, list[str]] = {}
    for name, entry in entries.items():
        alike.setdefault(json.dumps(entry | {"summary": ""}), []).append(name)
    for names in alike.values():
        entry = entries[names[0]]
        yield f"### {', '.join(prefix + name for name in names)}"
        summaries = [f"- `{prefix}{name}`: {entries[name]['summary']}" for name in names]
        yield "\n".join(summaries) if len(names) > 1 else entry["summary"]
        yield from _arguments(entry)
        if "primitive" in entry:
            yield f"Primitive: `{entry['primitive']}`."


def page(schema: Json) -> str:
    lists = {each["primitive"]: each["implementations"] for each in schema["operators"].values()}
    blocks = [
        _INTRODUCTION.format(version=schema["version"]).rstrip(),
        "## Functions",
        *_sections(schema["operators"], ""),
        "## Post-ops",
        *_sections(schema["post_ops"], "post."),
        "## Implementations",
        "For all CPUs. `stridewise info` shows those that this machine and its settings leave.",
        _table(("Primitive", "Best first"), [(f"`{name}`", _code(names)) for name, names in sorted(lists.items())]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
