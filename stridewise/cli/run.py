"""`stridewise run`, for either kind of file."""

from argparse import Namespace
from pathlib import Path

from ..primitives.errors import ArgumentError
from .console import Console


def main(options: Namespace, console: Console) -> int:
    path = Path(options.file)
    is_model = path.suffix.lower() == ".onnx"
    for name in ("mode",) if is_model else ("input", "dim", "output"):
        if getattr(options, name):
            raise ArgumentError(f"--{name} is only for {'a run file' if is_model else 'a .onnx model'}")
    if is_model:
        from .model import run_model

        return run_model(path, options, console)
    from .script import run_script

    return run_script(path, options.mode, console)
