"""What is published from the primitives' definitions: the schema, its reference page and the form of run files."""

from typing import Any

from .._guard import undisturbed


def schema() -> dict[str, Any]:
    """Every operator and post-op, with its tensors, attributes and implementations, as data that is ready for JSON."""
    with undisturbed():
        from .operators import export  # which loads every planner, as importing the library need not
    return export()
