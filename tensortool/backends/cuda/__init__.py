"""The CUDA back end. Nothing else here may be imported until `startup.start` has succeeded."""
