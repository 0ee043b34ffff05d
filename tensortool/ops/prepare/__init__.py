"""The operator of `prepare`, and the steps that only it needs."""
