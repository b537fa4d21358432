"""The compiler, and the vector instructions that kernels are written in."""
