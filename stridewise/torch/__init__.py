"""A backend for `torch.compile`: `torch.compile(model, backend="stridewise")`. docs/pytorch.md is the manual.

AOTAutograd turns a model into graphs of ATen operators, for inference or for a forward and a backward pass. Each is
split into partitions, which become the graph engine's expressions, and the operators that are left to PyTorch.

| File | Holds |
|---|---|
| `_compiling.py` | The backend, and what it asks of AOTAutograd |
| `_decompositions.py` | The operators that PyTorch spells out in simpler ones |
| `_interpolation.py` | The one that PyTorch must not spell out |
| `_saving.py` | What a forward pass need not save for the backward one, and what it must |
| `_rules/` | Each operator that we have, as expressions |
| `_lowering.py` | Applies those rules to a graph's nodes |
| `_sizes.py` | PyTorch's symbolic sizes as formulas |
| `_splitting.py` | Which nodes go in which partition, and the function that runs them all |
| `_partition.py` | One partition's plans, and the crossing of tensors |
| `_weights.py` | Which inputs count as constants, and the watch for changes to them |
| `_profiling.py` | Reports |
"""

from ._compiling import backend
from ._profiling import profile

__all__ = ["backend", "profile"]
