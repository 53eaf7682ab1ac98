"""Sums of products in registers, shared by matmul and the convolutions."""
