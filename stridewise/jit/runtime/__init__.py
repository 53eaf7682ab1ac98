"""From a plan to running code: the compiler, its cache, the driver, the thread pool and the entry."""
