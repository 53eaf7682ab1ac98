"""What each operation means: descriptors, definitions, validation and shape rules. Nothing here computes."""
