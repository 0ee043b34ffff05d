"""`nodata=` and masked arrays, for the Python functions.

A mask becomes a no-data value that the data does not have, and the result's holes become its mask.
"""

import functools
from typing import Any

import numpy as np

from tensortool.api.arrays import run, steps_for
from tensortool.backends.devices import dtype_of
from tensortool.core.arguments import numeric
from tensortool.core.nodata import as_nodata, is_valid, neighbours, nodata_of, room_for_holes
from tensortool.core.resources import Device
from tensortool.core.spec import Array, ArraySpec, DType, Specs
from tensortool.errors import DTypeError, ShapeError
from tensortool.ops.operator import Operator
from tensortool.steps.nodata import Declare
from tensortool.steps.values import convert


def declared(array: Any, spec: ArraySpec | None, nodata: Any) -> ArraySpec:
    """Return what is known of an array, with the no-data value that a caller gave, if any."""
    spec = spec or ArraySpec(tuple(array.shape), dtype_of(array))
    return spec if nodata is None else Declare(as_nodata(nodata)).describe(spec)


def run_masked(
    operator: Operator,
    array: Any,
    spec: ArraySpec,
    to: DType | None,
    device: Device,
    threads: int | None,
    out: Any,
) -> tuple[tuple[Any, ...], Specs]:
    """Return an operator's results for a masked array of NumPy or Dask, and their specs."""
    own, is_lazy = numeric(array.dtype), not isinstance(array, np.ndarray)
    stored_as = spec.storage.masked_dtype
    if is_lazy or spec.nodata is not None or np.ma.is_masked(array):
        wide, hole = room_for_holes(own)
        while not is_lazy and wide == own and (np.ma.getdata(array) == hole).any():
            hole = neighbours(hole, wide)[0].item()
        fill = functools.partial(_fill, dtype=wide, hole=hole, nodata=nodata_of(spec))
        plain = array.map_blocks(fill, meta=_empty(array, wide)) if is_lazy else fill(array)
        spec = spec._replace(nodata=hole, storage=spec.storage._replace(masked_dtype=own.name))
    else:
        wide, plain = own, np.asarray(array)
    steps, specs = steps_for(operator, plain.shape, wide, spec, None)
    values, *others = run(steps, (plain,), device, threads)
    dtype = to or (own if specs[0].dtype == wide else specs[0].dtype)
    template = array._meta if is_lazy else array
    fill_value = template.fill_value if dtype == own else None
    mask = functools.partial(_mask, nodata=specs[0].nodata, dtype=dtype, fill_value=fill_value)
    values = values.map_blocks(mask, meta=mask(_empty(values, wide))) if is_lazy else mask(values)
    results = (values if out is None else _into(out, values), *others)
    storage = specs[0].storage._replace(masked_dtype=stored_as)
    return results, (specs[0]._replace(dtype=dtype, nodata=None, storage=storage), *specs[1:])


def _fill(masked: Array, dtype: DType, hole: float, nodata: float | None) -> Array:
    data, valid = np.ma.getdata(masked), ~np.ma.getmaskarray(masked)
    if nodata is not None:
        valid &= is_valid(data, nodata)
    plain = np.array(data, dtype)
    if (valid & (plain == hole)).any():
        raise DTypeError(
            f"a Dask array's mask is held as the value {hole}, which this one has unmasked",
            hint="fill it with a value that it does not have, and give that as nodata",
        )
    plain[~valid] = hole
    return plain


def _mask(values: Array, nodata: float | None, dtype: DType, fill_value: Any) -> Array:
    holes = np.ma.nomask if nodata is None or not values.size else ~is_valid(values, nodata)
    masked: Any = np.ma.MaskedArray(convert(values, dtype), holes, fill_value=fill_value)
    return np.ma.MaskedArray(masked.filled(), holes, fill_value=fill_value)


def _empty(like: Any, dtype: DType) -> Array:
    return np.empty((0,) * like.ndim, dtype)


def _into(out: Any, values: Any) -> Any:
    if not (isinstance(out, np.ndarray) and isinstance(values, np.ndarray)):
        raise DTypeError("`out` must be a NumPy array, and cannot take a lazy result")
    if (out.shape, out.dtype) != (values.shape, values.dtype):
        raise ShapeError(
            f"`out` is {out.shape} of {out.dtype}, but the result {values.shape} of {values.dtype}"
        )
    if np.ma.is_masked(values) and not np.ma.isMaskedArray(out):
        raise DTypeError("`out` has no mask for the result's holes", hint="pass a masked array")
    out[...] = values
    return out
