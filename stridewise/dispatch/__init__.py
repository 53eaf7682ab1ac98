"""Who runs a problem: implementation lists, settings, selection, the plan cache and prepared primitives."""
