"""The operators of the domain com.microsoft that ONNX Runtime's own tools write. Its CPU provider defines them."""

from ...._guard import import_modules_of

import_modules_of(__name__)
