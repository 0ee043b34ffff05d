"""Kernels that apply plans. They hold no geometry of their own."""
