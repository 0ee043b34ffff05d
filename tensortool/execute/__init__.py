"""The executors. Each takes steps, and never asks which operator or format they are from."""
