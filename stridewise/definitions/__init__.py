"""One file for each primitive, with all that is particular to it but its arithmetic.

A file has the primitive's record, which serves the log, the tools and the graph engine, and a `Definition` for each
of its public functions. Importing the file registers those. docs/internals.md says what else a primitive needs.
"""

from .._guard import import_modules_of

import_modules_of(__name__)
