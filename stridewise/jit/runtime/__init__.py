"""From a plan to running code: the compiler, its cache, the Numba driver, the thread pool and the entry."""
