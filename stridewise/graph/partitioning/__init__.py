"""The first pass, made once: folds constants, and groups the nodes into partitions."""
