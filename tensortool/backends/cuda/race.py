"""Giving a GPU only the work that it has been seen to do right, and faster than the CPU."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from tensortool.backends import cpu
from tensortool.backends.cuda import startup
from tensortool.backends.cuda.detection import is_simulated
from tensortool.core.pipeline import Backend
from tensortool.core.resources import DeviceChoice, Resources
from tensortool.core.spec import Array, Arrays
from tensortool.errors import DeviceError
from tensortool.plan.passes import Plan, Vote

Tell = Callable[[DeviceChoice], None]

# How far a GPU may fall behind before it loses its work, in calls of the CPU. One call may be slow
# by chance, or because it built a table.
_MOST_LEAD = 8


def start_race(tell: Tell) -> "Race | None":
    """Start the GPU, or tell why not. Only one that is there and fails is worth a note."""
    try:
        if is_simulated():
            raise DeviceError("the CUDA simulator runs only when asked for")
        startup.load_driver()
        startup.claim_gpu(os.getpid())
        startup.find_gpu()
    except DeviceError as error:
        tell(DeviceChoice("cpu", error.message))
        return None
    try:
        name = startup.try_out()
    except Exception as error:
        tell(DeviceChoice("cpu", "CUDA cannot start", note=f"using the CPU: {error}"))
        return None
    from tensortool.backends.cuda import backend
    from tensortool.backends.cuda.runtime import runtime

    return Race(backend, name, runtime.count_kernels, tell)


class _Call(NamedTuple):
    """A call that either device can run."""

    step: Plan | Vote
    source: Array
    threads: int | None

    @property
    def plan(self) -> Plan:
        return self.step.filter if isinstance(self.step, Vote) else self.step

    @property
    def nbytes(self) -> int:
        return self.plan.in_bytes + self.plan.out_bytes

    @property
    def kind(self) -> tuple[object, ...]:
        """What calls have in common if they take about the same time for each byte."""
        plan = self.plan
        sizes = plan.in_bytes.bit_length(), plan.out_bytes.bit_length()
        taps = tuple((axis, sampler.reach.bit_length()) for axis, sampler, _ in plan.passes)
        return type(self.step), plan.arithmetic, plan.in_dtype, plan.out_dtypes, sizes, taps

    def run(self, backend: Backend, out: Arrays | None = None) -> Arrays:
        return self.step.run((self.source,), backend, Resources(threads=self.threads), out)

    def timed(self, backend: Backend, out: Arrays | None) -> tuple[Arrays, float]:
        started = perf_counter()
        return self.run(backend, out), perf_counter() - started


@dataclass
class _Standing:
    """How the GPU does at one kind of call. It gets them for as long as it has a lead."""

    cpu_seconds_per_byte: float = 0.0
    # The seconds that it has lately saved.
    lead: float = 0.0


class Race:
    """A `Backend` for host arrays, with the CPU's results whatever the GPU does.

    The first call of each kind runs on both devices, and the faster gets the others. A call that
    loads a new kernel is checked too. After any failure, the CPU does that call and all the rest.
    """

    unpool = staticmethod(cpu.unpool)

    def __init__(
        self, gpu: Backend, name: str, count_kernels: Callable[[], int], tell: Tell
    ) -> None:
        self._gpu, self._name, self._count_kernels, self._tell = gpu, name, count_kernels, tell
        self._standings: dict[tuple[object, ...], _Standing] = {}
        self._has_failed = self._has_won = self._has_lost = False
        # For each call that is on the GPU or being checked, the count of kernels when it began.
        self._running: list[int] = []
        self._lock = threading.Lock()

    def apply(
        self, plan: Plan, source: Array, threads: int | None, out: Arrays | None = None
    ) -> Arrays:
        # A source that a failed call has written over could not be done again.
        if out and any(np.may_share_memory(source, each) for each in out):
            return cpu.apply(plan, source, threads, out)
        return self._run(_Call(plan, source, threads), out)

    def vote(self, plan: Vote, source: Array, labels: Array, threads: int | None) -> None:
        # All of the step runs again, since a failed vote would leave its labels spoilt.
        (winners,) = self._run(_Call(plan, source, threads), (labels,))
        if winners is not labels:
            labels[...] = winners

    def _run(self, call: _Call, out: Arrays | None) -> Arrays:
        # While one thread tries a kind, the others find it without a lead.
        standing = self._standings.setdefault(call.kind, untried := _Standing())
        is_due = standing is untried or standing.lead > 0
        if is_due and call.plan.out_bytes and not self._has_failed:
            with self._giving_up_on_errors():
                results, seconds = call.timed(self._gpu, out)
                if standing is untried:
                    self._compete(call, standing, self._check(call, results))
                elif self._has_unchecked_kernel():
                    self._check(call, results)
                else:
                    self._score(call, standing, seconds)
                # Another thread may have found a fault in a kernel that this one used.
                if not self._has_failed:
                    return results
        return call.run(cpu, out)

    @contextlib.contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        """Surround the work of one call on the GPU, with its check."""
        with self._lock:
            self._running.append(count := self._count_kernels())
        try:
            yield
        except Exception as error:
            self._give_up(error)
        finally:
            with self._lock:
                self._running.remove(count)

    def _has_unchecked_kernel(self) -> bool:
        """Tell whether a call that may have loaded a kernel, on any thread, has yet to end."""
        with self._lock:
            return min(self._running) < self._count_kernels()

    def _check(self, call: _Call, results: Arrays) -> Arrays:
        """Raise unless the CPU gives these results too, and return the CPU's."""
        _compare(results, expected := call.run(cpu))
        # A blank band, or one with NaN, says little about a kernel. Noise takes the same kernels.
        if not call.source.min() < call.source.max():
            noise = np.random.default_rng(0).integers(0, 2, call.source.shape, np.uint8)
            call = call._replace(source=(100 * noise).astype(call.source.dtype))
            _compare(call.run(self._gpu), call.run(cpu))
        return expected

    def _compete(self, call: _Call, standing: _Standing, room: Arrays) -> None:
        """Time a call again on both devices, now that they have its kernels and tables."""
        (_, on_cpu), (_, on_gpu) = call.timed(cpu, room), call.timed(self._gpu, room)
        standing.cpu_seconds_per_byte = on_cpu / call.nbytes
        standing.lead = _MOST_LEAD * (on_cpu - on_gpu)
        times = f"took {on_gpu * 1e3:.1f} ms where the CPU took {on_cpu * 1e3:.1f} ms"
        self._announce(standing, f"{self._name} gave the same result, and {times}")

    def _score(self, call: _Call, standing: _Standing, seconds: float) -> None:
        """Count a call's time, in which it may have waited for other threads or other programs."""
        on_cpu = standing.cpu_seconds_per_byte * call.nbytes
        standing.lead = min(standing.lead + on_cpu - seconds, _MOST_LEAD * on_cpu)
        if standing.lead <= 0:
            self._announce(standing, f"{self._name} has fallen behind")

    def _announce(self, standing: _Standing, reason: str) -> None:
        """Tell of the GPU's first win and its first loss. A folder may have many kinds of call."""
        if standing.lead > 0 and not self._has_won:
            self._has_won = True
            self._tell(DeviceChoice("cuda", reason))
        elif standing.lead <= 0 and not self._has_lost:
            self._has_lost = True
            self._tell(DeviceChoice("cpu", reason))

    def _give_up(self, error: Exception) -> None:
        with self._lock:
            is_first, self._has_failed = not self._has_failed, True
        if is_first:
            cause = error.message if isinstance(error, DeviceError) else repr(error)
            note = f"the CPU does the rest, and the output is whole: {cause}"
            self._tell(DeviceChoice("cpu", f"{self._name} failed", note))


def _compare(results: Arrays, expected: Arrays) -> None:
    for result, right in zip(results, expected, strict=True):
        if not np.array_equal(result, right, equal_nan=right.dtype.kind == "f"):
            raise DeviceError("the GPU's result differs from the CPU's")
