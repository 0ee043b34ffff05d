import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cpu import runtime
from tensortool.system import threads
from tests.support import oracle
from tests.support.cases import noise
from tests.support.posix import needs_posix

IMAGE = noise((3, 400, 500), "float32")


def resized(size):
    return tt.interpolate(IMAGE, (size, 700), mode="bicubic", threads=3)


def test_calls_from_many_threads_do_not_disturb_each_other():
    sizes = [300, 411, 522, 633] * 6
    expected = {size: resized(size) for size in set(sizes)}
    with ThreadPoolExecutor(6) as pool:
        for size, result in zip(sizes, pool.map(resized, sizes), strict=True):
            assert np.array_equal(result, expected[size])


def test_helpers_that_spin_or_sleep_give_the_bits_of_one_thread():
    expected = tt.interpolate(IMAGE[0], (90, 700), mode="bicubic", threads=1)
    for call in range(300):
        time.sleep(0.002 * (call % 10 == 0))
        result = tt.interpolate(IMAGE[0], (90, 700), mode="bicubic", threads=2 + call % 3)
        assert np.array_equal(result, expected)


def test_the_caller_does_it_all_if_no_thread_can_start(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    expected = resized(600)
    monkeypatch.setattr(runtime, "_idle", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert np.array_equal(resized(600), expected)


def _resize_and_count_threads(size):
    return resized(size), threading.active_count()


@needs_posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    expected = resized(600)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result, thread_count = pool.apply_async(_resize_and_count_threads, [600]).get(timeout=120)
    assert np.array_equal(result, expected)
    assert thread_count > 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tt.interpolate(x, scale_factor=1.5, mode="bicubic", threads=4),
        lambda x: tt.interpolate(x, 1, mode="area", threads=4),
        lambda x: tt.adaptive_max_pool(x, 1, threads=4),
        lambda x: tt.adaptive_max_pool(x.ravel(), 1, return_indices=True, threads=4),
    ],
    ids=["one plane", "one mean", "one window", "one window of a signal"],
)
def test_one_large_plane_or_window_is_shared_among_all_threads(call, monkeypatch):
    offered = []

    def recording(share):
        return lambda work, workers: (offered.append(workers), share(work, workers))

    monkeypatch.setattr(runtime, "run_job", recording(runtime.run_job))
    monkeypatch.setattr(threads, "run_on_threads", recording(threads.run_on_threads))
    call(np.ones((2100, 2100), np.float32))
    assert offered[0] == 4


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (7, 1)])
def test_long_windows_pooled_in_pieces_keep_their_ties_and_nans(size):
    x = np.random.default_rng(0).integers(0, 3, (1000, 400)).astype("f4")
    x[[3, 333, 334, 900], [5, 7, 2, 399]] = np.nan
    for given in x, np.nan_to_num(x):
        pooled = tt.adaptive_max_pool(given, size, return_indices=True, threads=3)
        for ours, theirs in zip(pooled, oracle.adaptive_max_pool(given, (0, 1), size), strict=True):
            oracle.assert_identical(ours, theirs)


def test_for_each_visits_every_item_once_even_when_nested():
    seen = []
    threads.for_each(
        lambda tens: threads.for_each(lambda ones: seen.append(tens + ones), range(10), 3),
        range(0, 100, 10),
        3,
    )
    assert sorted(seen) == list(range(100))


def test_for_each_raises_a_workers_error_and_stops():
    supply, caller, failing = iter(range(500)), threading.current_thread(), threading.Event()

    def fail_off_the_main_thread(_item):
        if threading.current_thread() is not caller:
            failing.set()
            raise KeyError
        assert failing.wait(60)
        time.sleep(0.01)  # lets the other thread finish failing

    with pytest.raises(KeyError):
        threads.for_each(fail_off_the_main_thread, supply, 2)
    assert len(list(supply)) > 250


@needs_posix("signals")
def test_an_interrupted_wait_still_outlasts_the_workers():
    started, finished = threading.Event(), []

    def work(worker):
        if worker == 0:
            started.wait()
            return
        started.set()
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.2)
        finished.append(worker)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threads.run_on_threads(work, 2)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert finished == [1]
