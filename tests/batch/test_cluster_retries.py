"""Which items fail when the workers of a real scheduler die."""

import logging

import dask
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status

from tensortool.batch.cluster import Cluster
from tensortool.batch.processes import LostWorkersError
from tensortool.core.resources import Resources
from tests.batch.dask_processes import wait_until

POISON = 20


def spell_or_die(numbers):
    """To the scheduler, a worker whose connection breaks has died. Threads start much faster."""
    if POISON in numbers:
        worker = get_worker()
        worker.loop.add_callback(worker.batched_stream.comm.abort)
        wait_until(lambda: worker.status != Status.running)
    return list(map(str, numbers))


def test_an_item_that_kills_its_workers_fails_alone():
    """Dask blames every task that a dead worker held, even those that had not started."""
    private = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(
            n_workers=5,
            threads_per_worker=1,
            processes=False,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **private,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        results = sorted(Cluster(client, Resources()).map_items(spell_or_die, range(60)))
    assert isinstance(results.pop(POISON)[1], LostWorkersError)
    assert results == [(n, str(n)) for n in range(60) if n != POISON]
