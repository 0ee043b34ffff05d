"""A real Dask scheduler and workers, as processes on the loopback interface."""

import contextlib
import json
import subprocess
import sys
import time

from distributed import Client

DASK = [sys.executable, "-m", "dask"]
PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
PATIENCE_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.01)
    return result


class LoopbackCluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def __enter__(self):
        contact = self._folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", contact)
        text = wait_until(
            lambda: contact.exists() and contact.read_text().endswith("}") and contact.read_text()
        )
        self.address = json.loads(text)["address"]
        self.client = self.enter_context(Client(self.address, set_as_default=False))
        return self

    def add_workers(self, count, *options):
        """Start workers without a nanny, so that each is one process and stays dead if killed."""
        total = len(self.client.nthreads()) + count
        options = [self.address, "--nthreads", "1", "--no-nanny", *options]
        workers = [self._start("worker", *options) for _ in range(count)]
        wait_until(lambda: len(self.client.nthreads()) >= total)
        return workers

    def kill(self, worker):
        remaining = len(self.client.nthreads()) - 1
        worker.kill()
        wait_until(lambda: len(self.client.nthreads()) <= remaining)

    def _start(self, role, *options):
        command = [*DASK, role, *PRIVATE, *options]
        process = subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)
        return process
