"""These tests need PyTorch. `python run.py test-pytorch` installs it."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torch") else ["*"]
