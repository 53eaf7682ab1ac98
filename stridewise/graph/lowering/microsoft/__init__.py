"""The operators of the domain com.microsoft that ONNX Runtime's own tools write. Its CPU provider defines them."""
