"""Writes the files that are made from the definitions: stubs for type checkers, and docs/operators.md."""

import inspect
import textwrap
from collections.abc import Iterable
from pathlib import Path

from stridewise import schema
from stridewise._functions.making import Source, function_sources, post_op_sources
from stridewise._schema.page import page

ROOT = Path(__file__).resolve().parents[1]
_HEAD = "# Written by `python run.py regenerate`.\n"
_FUNCTIONS_IMPORTS = """
import numpy as np

from .._typing import DTypeLike, Factor, Out, Padding, PerDim, PostOps, TensorLike, public
"""
_POST_IMPORTS = """
from typing import Any

from .primitives.post_ops import PostOp
"""


def _stub(imports: str, sources: Iterable[Source], decorator: str, result: str) -> str:
    ordered = sorted(sources)
    parts = [_HEAD + imports, f"__all__ = {[each.name for each in ordered]}\n"]
    for each in ordered:
        doc = textwrap.indent(f'"""{inspect.cleandoc(each.doc)}"""', "    ")
        parts.append(f"{decorator}def {each.name}({each.parameters}) -> {result}:\n{doc}\n")
    return "\n".join(parts)


def generated() -> dict[str, str]:
    """By path."""
    functions, backward = (
        [source for source, meaning in function_sources() if meaning.definition.primitive.is_backward == wanted]
        for wanted in (False, True)
    )
    return {
        "stridewise/_functions/generated.pyi": _stub(_FUNCTIONS_IMPORTS, functions, "@public\n", "np.ndarray"),
        "stridewise/backward/_generated.pyi": _stub(_FUNCTIONS_IMPORTS, backward, "@public\n", "np.ndarray"),
        "stridewise/post.pyi": _stub(_POST_IMPORTS, post_op_sources(), "", "PostOp"),
        "docs/operators.md": page(schema()),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / path).write_text(text, encoding="utf-8", newline="\n")
