"""What kernels are written in: typed values, loops, vector memory access and arithmetic, on top of llvmlite."""
