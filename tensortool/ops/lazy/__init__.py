"""The operators on Dask arrays. A task runs its part of the whole array's plan."""

from tensortool.ops.lazy.graph import checked
from tensortool.ops.lazy.passes import apply
from tensortool.ops.lazy.unpooling import unpool

__all__ = ["apply", "checked", "unpool"]
