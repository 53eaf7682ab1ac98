"""From a problem to a verbose line, and where such lines go."""
