import collections
import itertools

import pytest

from tensortool.batch.processes import Workers


def spell(numbers):
    return list(map(str, numbers))


class Queue(Workers):
    """Takes six tasks ahead, as two workers do, and records the size of each."""

    def __init__(self):
        self.sizes = []

    file_runner = None

    def group_seconds(self):
        return 1000

    def run(self, function, tasks, most_at_once=0):
        tasks, pending = iter(tasks), collections.deque()
        while True:
            pending += itertools.islice(tasks, 6 - len(pending))
            if not pending:
                return
            self.sizes.append(len(task := pending.popleft()))
            yield task, function(task)


def test_groups_grow_and_then_shrink_so_that_workers_end_together():
    workers = Queue()
    results = list(workers.map_items(spell, range(10_000), count=10_000))
    assert results == [(number, str(number)) for number in range(10_000)]
    assert max(workers.sizes) > 500
    assert workers.sizes[-4:] == [1] * 4
    assert len(workers.sizes) < 100


@pytest.mark.parametrize("count", [None, 10, 1000])
def test_a_missing_or_wrong_count_loses_no_item(count):
    assert [item for item, _ in Queue().map_items(spell, range(100), count=count)] == list(
        range(100)
    )
