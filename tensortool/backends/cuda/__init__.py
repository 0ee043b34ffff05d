"""The CUDA back end. Beyond `detection` and `startup`, it loads only after `startup.start`."""
