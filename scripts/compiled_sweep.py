"""Compares random programs under `sw.compile` with NumPy: `python -m scripts.compiled_sweep [programs [first seed]]`.

With STRIDEWISE_IMPLS=ref it compiles nothing, and so tries many more programs in the same time.
"""

import logging
import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from random_programs import RandomProgram


def main(programs: int = 1000, first: int = 0) -> int:
    logging.disable()  # programs that run as they are get counted instead
    traced = failed = 0
    for seed in range(first, first + programs):
        try:
            traced += RandomProgram(seed).check(variants=6)
        except Exception as error:
            failed += 1
            print(f"seed {seed}:", *traceback.format_exception_only(error), flush=True)
    print(f"{programs} programs: {traced} traced, {programs - traced - failed} left to NumPy, {failed} wrong")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
