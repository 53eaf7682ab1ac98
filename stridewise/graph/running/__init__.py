"""The last pass: turns placed steps into a plan, and runs a model's partitions on those."""
