"""C = A B in registers, for matmul, the convolutions and attention. docs/glossary.md has the words.

| Module | Holds |
|---|---|
| `tile`, `inner_tile` | The micro-kernels: by outer products, and by inner products |
| `instructions`, `arithmetic` | The dot instructions, and the multiply-add that a tile uses |
| `tiling` | The choice of MR and NR, and the call that covers a block with tiles |
| `factors`, `packing` | What happens to A and B before the product |
| `rounding`, `rounding_kernels` | The same for float32 factors that `fpmath` lets be rounded to 16 bits |
| `costs` | Estimates of time, by which algorithms defer |
| `output` | What happens to C after it |
"""
