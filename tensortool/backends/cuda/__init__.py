"""The CUDA back end. Import `startup` first: the rest loads only once `startup.start` succeeds."""
