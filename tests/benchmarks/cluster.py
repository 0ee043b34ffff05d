"""What Dask costs per task, on a scheduler and two workers on this machine.

    python -m tests.benchmarks.cluster [--tasks 3000]

The scheduler and the command are one process each, so their CPU time per task limits a cluster of
any size.
"""

import copy
import tempfile
import time
from pathlib import Path

import click
import dask.array
import numpy as np

import tensortool as tt
from tensortool.batch import cluster
from tensortool.core.resources import Resources
from tests.batch.dask_processes import LoopbackCluster


def print_row(label, count, processes, action):
    def clocks():
        scheduler = processes.client.run_on_scheduler(time.process_time)
        return np.array([time.perf_counter(), scheduler, time.process_time()])

    before = clocks()
    action()
    each = (clocks() - before) / count * 1000
    print(f"| {label} | {count:,} | {each[0]:.3f} | {each[1]:.3f} | {each[2]:.3f} |", flush=True)


@click.command(help=__doc__)
@click.option("--tasks", default=3000)
def main(tasks):
    with tempfile.TemporaryDirectory() as folder, LoopbackCluster(Path(folder)) as processes:
        processes.add_workers(2)
        print("| Unit | Count | Elapsed ms | Scheduler CPU ms | Client CPU ms |")
        print("|---|--:|--:|--:|--:|", flush=True)
        with cluster.connected(processes.address, [], Resources()) as connection:
            for label, send, count in [
                ("A task of `--scheduler` that does nothing", connection.run, tasks),
                ("An item that does nothing, sent in groups", connection.map_items, 100 * tasks),
            ]:
                print_row(label, count, processes, lambda: list(send(copy.copy, range(count))))  # noqa: B023

        def resize(chunks):
            x = dask.array.ones((chunks * 16, 16), chunks=16, dtype=np.float32)
            tt.interpolate(x, scale_factor=2, mode="bilinear").compute(scheduler=processes.client)

        resize(8)
        print_row(
            "A 16 x 16 chunk of a Dask array, made and resized",
            tasks,
            processes,
            lambda: resize(tasks),
        )


if __name__ == "__main__":
    main()
