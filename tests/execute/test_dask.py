"""Dask arrays, however they are chunked, give the bits that NumPy arrays give."""

import os
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest

import tensortool as tt
from tests.execute import cases
from tests.execute.cases import assert_same_bits

SEEDS = range(40)


@pytest.fixture(autouse=True)
def _on_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(rng, x):
    """Cut at random places, which may leave empty chunks."""
    most_cuts = (12, 7, 4, 3)[x.ndim - 1]
    cuts = (np.sort(rng.integers(0, n + 1, rng.integers(most_cuts))) for n in x.shape)
    chunks = [np.diff([0, *at, n]).tolist() for at, n in zip(cuts, x.shape, strict=True)]
    return da.from_array(x, tuple(map(tuple, chunks)))


def assert_computes(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert lazy.blocks[(0,) * lazy.ndim].compute().shape == tuple(n[0] for n in lazy.chunks)
    assert_same_bits(lazy.compute(), expected)


def watched(x, chunks):
    """Return a Dask array, and the set to which it adds each chunk that is computed."""
    seen = set()

    def watch(chunk, block_id):
        seen.add(block_id)
        return chunk

    return da.from_array(x, chunks).map_blocks(watch, meta=x[:0]), seen


@pytest.mark.parametrize("seed", SEEDS)
def test_interpolate(seed):
    rng = np.random.default_rng([4, seed])
    x, options = cases.random_resize(rng)
    assert_computes(tt.interpolate(chunked(rng, x), **options), tt.interpolate(x, **options))


@pytest.mark.parametrize("seed", SEEDS)
def test_pool(seed):
    rng = np.random.default_rng([5, seed])
    x, options = cases.random_pool(rng)
    lazy, expected = (tt.adaptive_max_pool(each, **options) for each in (chunked(rng, x), x))
    if not options["return_indices"]:
        lazy, expected = [lazy], [expected]
    for one, other in zip(lazy, expected, strict=True):
        assert_computes(one, other)


@pytest.mark.parametrize("seed", range(10))
def test_pool_windows_of_many_chunks(seed):
    x = cases.random_values(np.random.default_rng([6, seed]), (2, 23, 31), ties=True)
    lazy = da.from_array(x, (1, 4, 5))
    values, indices = tt.adaptive_max_pool(x, (2, 3), return_indices=True)
    assert_computes(tt.adaptive_max_pool(lazy, (2, 3)), values)
    assert_computes(tt.adaptive_max_pool(lazy, (2, 3), return_indices=True)[1], indices)


@pytest.mark.parametrize("seed", SEEDS)
def test_unpool(seed):
    rng = np.random.default_rng([7, seed])
    x, indices, options = cases.random_unpool(rng)
    lazy = [(chunked(rng, x), chunked(rng, indices)), (x, chunked(rng, indices))][seed % 5 == 0]
    with dask.config.set({"array.chunk-size": "1KiB"}):
        assert_computes(tt.max_unpool(*lazy, **options), tt.max_unpool(x, indices, **options))


def test_unpool_refuses_a_bad_index_when_computed():
    lazy = tt.max_unpool(da.ones(4, chunks=2, dtype="f4"), np.array([0, 1, 8, 3]), output_size=8)
    with pytest.raises(tt.TensorToolError, match="index 8 is outside"):
        lazy.compute()


@pytest.mark.parametrize("seed", SEEDS)
def test_unflatten(seed):
    rng = np.random.default_rng([8, seed])
    sizes = rng.integers(1, 5, rng.integers(1, 4)).tolist()
    shape = rng.integers(1, 7, rng.integers(1, 4))
    axis = int(rng.integers(len(shape)))
    shape[axis] = np.prod(sizes)
    x = rng.random(shape)
    assert_computes(tt.unflatten(chunked(rng, x), axis, sizes), tt.unflatten(x, axis, sizes))


@pytest.mark.parametrize(
    ("operation", "block", "expected"),
    [
        (lambda x: tt.interpolate(x, scale_factor=2), (1, 2), {(1, 2)}),
        (
            lambda x: tt.interpolate(x, (80, None), mode="bilinear", antialias=True),
            (0, 3),
            {(0, 3), (1, 3)},
        ),
        (lambda x: tt.adaptive_max_pool(x, 8), (3, 0), {(3, 0)}),
        (lambda x: tt.adaptive_max_pool(x, (1, 4)), (0, 1), {(n, 1) for n in range(4)}),
    ],
)
def test_a_chunk_depends_only_on_what_it_reads(operation, block, expected):
    lazy, seen = watched(np.zeros((40, 40), np.float32), 10)
    result = operation(lazy)
    assert not seen
    result.blocks[block].compute()
    assert seen == expected


@pytest.mark.parametrize(("size", "chunks"), [(80, (20, 20, 20, 20)), (2, (1, 1))])
def test_the_axes_that_argmax_leaves_keep_their_chunks(size, chunks):
    x = np.random.default_rng(0).random((40, 5, 40), np.float32)
    options = {"size": size, "axes": (0, 2), "mode": "bilinear", "antialias": True, "argmax": 1}
    lazy = tt.interpolate(da.from_array(x, (10, 2, 10)), **options)
    assert lazy.chunks == (chunks, chunks)
    assert_computes(lazy, tt.interpolate(x, **options))


def test_chunks_between_samples_are_not_computed():
    lazy, seen = watched(np.arange(60, dtype=np.float32), ((1, 4, 5, 50),))
    assert tt.interpolate(lazy, 6).compute().tolist() == [0, 10, 20, 30, 40, 50]
    assert seen == {(0,), (3,)}


def test_edges_of_large_chunks_are_cut_off_before_they_travel():
    x = np.random.default_rng(0).random((1200, 600), np.float32)
    lazy = tt.interpolate(da.from_array(x, 600), (1000, 300), mode="bicubic")
    graph = dict(lazy.__dask_graph__())
    needs = [dask.core.get_dependencies(graph, key) for key in graph]
    gathered = [sum(dask.get(graph, key).nbytes for key in keys) for keys in needs]
    # A task takes its own chunk, which is half of the array, and a few rows of the other.
    assert 0.5 * x.nbytes < max(gathered) < 0.51 * x.nbytes
    assert_computes(lazy, tt.interpolate(x, (1000, 300), mode="bicubic"))


def test_enlarged_chunks_are_even_and_of_the_configured_size():
    with dask.config.set({"array.chunk-size": "1MiB"}):
        lazy = tt.interpolate(da.zeros((1000, 1000), chunks=300, dtype="f4"), scale_factor=7)
    assert np.prod(lazy.chunksize) * 4 <= 1 << 20
    assert all(len(set(extents[:-1])) == 1 for extents in lazy.chunks)


def test_names_and_modules_keep_an_array_lazy():
    named = tt.Named(da.ones((6, 8, 3), chunks=4, dtype="f4"), "HWC")
    result = tt.nn.Upsample(scale_factor=2)(named)
    assert_computes(result.array, np.ones((12, 16, 3), "f4"))


def test_results_from_one_array_can_be_computed_together():
    x = np.random.default_rng(0).random((12, 12), np.float32)
    lazy, variants = da.from_array(x, 5), [{}, {"align_corners": True}, {"antialias": True}]
    results = dask.compute(*(tt.interpolate(lazy, 7, mode="bilinear", **v) for v in variants))
    for actual, variant in zip(results, variants, strict=True):
        assert_same_bits(actual, tt.interpolate(x, 7, mode="bilinear", **variant))


def test_empty_results():
    assert_computes(tt.interpolate(da.ones((0, 1, 4, 4)), 8), np.ones((0, 1, 8, 8)))
    assert_computes(tt.adaptive_max_pool(da.ones((4, 4)), (0, 2)), np.ones((0, 2)))


def test_unknown_chunk_sizes_are_refused():
    x = da.arange(10.0, chunks=5)
    with pytest.raises(tt.TensorToolError, match="compute_chunk_sizes"):
        tt.interpolate(x[x > 2], 4)


def test_dask_is_imported_only_for_dask_arrays():
    script = "import sys, tensortool as tt; tt.unflatten([1], 0, [1]); print('dask' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_subclass_stays_lazy():
    class Volume(da.Array):
        pass

    def refuse(chunk):
        raise AssertionError("computed")

    x = da.ones((8, 8), chunks=4).map_blocks(refuse, meta=np.empty((0, 0)))
    assert tt.interpolate(Volume(x.dask, x.name, x.chunks, x.dtype), 5).shape == (5, 5)


def test_query_planning_gives_the_same():
    """Dask reads the setting as it is imported."""
    script = """
import dask.array as da, numpy as np, tensortool as tt
assert da.array_expr_enabled()
x = np.random.default_rng(0).random((40, 50))
lazy = da.from_array(x, chunks=9) + 0
pooled = tt.adaptive_max_pool(tt.interpolate(tt.interpolate(lazy, 45), 45), 2, True)
values, indices = tt.adaptive_max_pool(tt.interpolate(x, 45), 2, True)
assert (pooled[1].compute() == indices).all()
sparse = tt.max_unpool(values, indices, output_size=45)
assert ((tt.max_unpool(*pooled, output_size=45) + 1).compute() == sparse + 1).all()
"""
    env = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
