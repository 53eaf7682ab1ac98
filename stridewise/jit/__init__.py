"""Implementations that are compiled at run time. docs/internals.md is the map."""
