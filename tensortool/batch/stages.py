"""Taking several inputs through each stage of their work before the next stage.

A codec or a system call pushes the interpreter out of the processor's caches. The Python of one
stage runs up to twice as fast right after the same stage of another file.
"""

import time
from collections.abc import Sequence

from tensortool.batch.job import Outcome, Stages


class Begun:
    """The work on one input, with its first stage done."""

    outcome: Outcome | None = None

    def __init__(self, stages: Stages) -> None:
        self._stages, self._seconds = stages, 0.0
        # The most that it holds while it waits, in this pause or any later one.
        self.nbytes = self._run_stage()

    def advance(self) -> None:
        while self._run_stage() > self.nbytes:
            pass

    def _run_stage(self) -> int:
        started = time.perf_counter()
        try:
            nbytes = next(self._stages)
        except StopIteration as end:
            self.outcome = end.value._replace(seconds=self._seconds + time.perf_counter() - started)
            return 0
        self._seconds += time.perf_counter() - started
        return nbytes


def finish(works: Sequence[Begun]) -> list[Outcome]:
    while unfinished := [work for work in works if not work.outcome]:
        for work in unfinished:
            work.advance()
    return [work.outcome for work in works if work.outcome]


def run_alone(stages: Stages) -> Outcome:
    return finish([Begun(stages)])[0]
