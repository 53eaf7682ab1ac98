"""The one lock around work that a fork must not interrupt.

A child inherits locks as they are, but not the threads that would release them. So a fork waits while another thread is
importing, compiling or resolving settings.
"""

import os
import threading

FORK_GUARD = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=FORK_GUARD.acquire, after_in_parent=FORK_GUARD.release, after_in_child=FORK_GUARD.release
    )
