"""A family for each operator of the default domain. `drawing` says how the recipes in the other modules are read."""

from stridewise._guard import import_modules_of

import_modules_of(__name__)
