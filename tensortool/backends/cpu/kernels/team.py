"""Sharing a job among threads without the GIL, so that a second thread helps even a short one."""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.memory import (
    call_with,
    load_integer,
    load_record,
    store_integer,
)
from tensortool.backends.cpu.records import JOB_BYTES, Helper, Job

# Trying a lock this often takes about as long as falling asleep and being woken.
TRIES = 3000
_JOB, _WORKER = Helper._fields.index("job"), Helper._fields.index("worker")


@inline
def _wait(helper: Helper, lock: int) -> None:
    tries = 0
    while not call_with(helper.acquire, lock, tries // TRIES):
        tries += 1


def leader() -> Kernel:
    """Offer a job to its helpers and work on it. No helper that has yet to start is waited for."""

    def kernel(address: int) -> int:
        job = load_record(Job, address, 0)
        for worker in range(1, job.workers):
            record = load_integer(address + JOB_BYTES, worker - 1)
            store_integer(record, _JOB, address)
            store_integer(record, _WORKER, worker)
            helper = load_record(Helper, record, 0)
            call_with(helper.release, helper.offered, 0)
        call_with(job.kernel, address, 0)
        for worker in range(1, job.workers):
            helper = load_record(Helper, load_integer(address + JOB_BYTES, worker - 1), 0)
            is_withdrawn = call_with(helper.acquire, helper.offered, 0)
            if not is_withdrawn:
                _wait(helper, helper.finished)
        return 0

    return kernel


def server() -> Kernel:
    """Take up a helper's offers for as long as the process lives."""

    def kernel(address: int) -> int:
        helper = load_record(Helper, address, 0)
        while helper.offered:
            _wait(helper, helper.offered)
            helper = load_record(Helper, address, 0)
            call_with(load_record(Job, helper.job, 0).kernel, helper.job, helper.worker)
            call_with(helper.release, helper.finished, 0)
        return 0

    return kernel
