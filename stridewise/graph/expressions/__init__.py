"""What the later passes work on: tensors, each with the operation that makes it, whose sizes may be formulas."""
