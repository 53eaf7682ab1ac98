"""The log: oneDNN's v1 line format under our own marker."""
