"""Graphs of operators. A `Model` goes through four passes, each with a folder, and `running/` drives them.

1. `partitioning/` folds constants and groups the nodes into partitions. This is done once.
2. `lowering/` turns a partition's nodes into `expressions/`: tensors whose sizes are formulas of the inputs' sizes.
3. `rewriting/` replaces patterns by primitives, and fuses element-wise work.
4. `placement/` gives each tensor a layout and an address, and lists the steps.

Passes 2 to 4 make a plan, which serves all the input sizes that pass its guards. docs/glossary.md has the words.
"""
