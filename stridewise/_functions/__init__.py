"""The public functions. Pickles refer to them as names of this package."""

from .correlation import correlate  # noqa: F401
from .general import constant, eltwise, explain, prepare, register  # noqa: F401
from .generated import *  # noqa: F403
from .recurrences import gru, lstm, rnn  # noqa: F401
