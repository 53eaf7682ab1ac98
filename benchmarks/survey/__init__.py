"""Times the dispatcher's pick on random, realistic problems, beside our other implementations and the peers."""
