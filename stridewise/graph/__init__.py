"""Graphs of operators: simplified and partitioned once, then planned for each set of input shapes."""
