"""Takes each partition through the passes to a plan, when its inputs first need one, and runs the plans."""
