"""How the modules here register their lowerings."""

from typing import Any

from ..registry import lowers


def lowers_own(*ops: str, **options: Any) -> Any:
    """As `lowers`, for operators of com.microsoft."""
    return lowers(*[f"com.microsoft.{op}" for op in ops], **options)
