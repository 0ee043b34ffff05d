"""A Zarr store at a URL, as zarr reads it."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn

import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store

from tensortool.errors import FileError, FormatError
from tensortool.formats import ome_zarr
from tensortool.system.remote import Part, Remote, pool
from tensortool.system.streams import Url

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup")


class RemoteStore(Store):
    """Unlike zarr's own remote stores, it repeats a refused request and notices a changed shard."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, url: Url) -> None:
        super().__init__(read_only=True)
        self.remote = Remote(url)
        # zarr asks again and again for metadata, and for the index at the end of a shard.
        self._ask_once = functools.lru_cache(maxsize=64)(self._ask)

    def __eq__(self, other: object) -> bool:
        return self is other

    def _ask(self, key: str, *ends: int) -> Future[Part | None]:
        return pool.submit(self.remote.get, key, *ends)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        ask: Callable[..., Future[Part | None]]
        ask = self._ask_once if key.endswith(_METADATA) else self._ask
        ends: tuple[int, ...] = ()
        if isinstance(byte_range, RangeByteRequest):
            ends = (byte_range.start, byte_range.end)
        elif isinstance(byte_range, OffsetByteRequest):
            ends = (byte_range.offset,)
        elif byte_range is not None:
            ask, ends = self._ask_once, (-byte_range.suffix,)
        part = await asyncio.wrap_future(ask(key, *ends))
        if part and not part.size:  # zarr takes an empty shard for a missing one
            raise ValueError(f"{key} is truncated")
        return prototype.buffer.from_bytes(part.data) if part else None

    def _unused(self, *arguments: Any, **settings: Any) -> NoReturn:
        raise NotImplementedError

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unused


def group_above(url: Url) -> zarr.Group | None:
    """Open the group that an array lies in, if the URL names one and its keys allow that."""
    parent = Url(url.rstrip("/").rpartition("/")[0])
    parent.login, parent.query = url.login, url.query
    if ".zarr" in parent:
        with contextlib.suppress(FileError, ValueError):
            return zarr.open_group(RemoteStore(parent), mode="r")
    return None


def members_of(group: zarr.Group) -> list[str]:
    """Name a remote group's arrays and groups. A web server lists none, but the metadata may."""
    assert isinstance(group.store, RemoteStore)
    names = group.store.remote.folders(group.path)
    if names is None and (listed := group.metadata.consolidated_metadata):
        return sorted(listed.metadata)
    if names is None and (levels := ome_zarr.levels(group.attrs)):
        names = [*levels, ome_zarr.LABELS]
    if names is None:
        names = ome_zarr.label_names(group.attrs) or None
    if names is None:
        raise FormatError(
            "it is a Zarr group whose arrays neither its server nor its metadata lists",
            hint="name one with --key",
        )
    return sorted(name for name in names if name in group)
