"""Classical machine learning: the domain ai.onnx.ml, and those of ONNX Runtime's operators that skl2onnx writes."""
