"""Operations that kernels need and Numba lacks, each a few LLVM instructions."""
