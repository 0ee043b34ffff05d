"""Which items fail when workers die."""

import itertools

import numpy as np
import pytest

from tensortool.batch.cluster import connection as cluster


@pytest.mark.parametrize("poison", [0, 40])
def test_an_item_that_kills_its_workers_fails_alone(poison, monkeypatch):
    """Dask blames every task that a dead worker held, even those that had not started."""

    def run(_, function, tasks, most_at_once=3):
        tasks = iter(tasks)
        while held := list(itertools.islice(tasks, most_at_once)):
            died = poison in np.concatenate([np.ravel(task) for task in held])
            yield from ((t, cluster.LostWorkersError("") if died else function(t)) for t in held)

    monkeypatch.setattr(cluster.Cluster, "run", run)
    monkeypatch.setattr(cluster.Cluster, "count_threads", lambda _: 1)
    results = sorted(cluster.Cluster(None).map(str, range(100)))
    assert isinstance(results.pop(poison)[1], cluster.LostWorkersError)
    assert results == [(n, str(n)) for n in range(100) if n != poison]
