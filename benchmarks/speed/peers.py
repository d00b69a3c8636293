"""The systems that lendgrid is measured against, each with the same number of slots."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import distributed
import hyperqueue

from benchmarks.speed.bench import SLOTS

SERVE_HYPERQUEUE = f"""
import sys
from hyperqueue.cluster import LocalCluster, WorkerConfig
with LocalCluster(sys.argv[1], WorkerConfig({SLOTS})):
    print("ready", flush=True)
    sys.stdin.read()
"""


def dask_cluster() -> distributed.Client:
    """A scheduler in this process, and a worker process for each slot."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    logging.getLogger("distributed").propagate = False  # another row may leave a root handler
    quiet = logging.CRITICAL  # a worker whose heartbeat meets the shutdown logs a traceback
    return distributed.Client(n_workers=SLOTS, threads_per_worker=1, silence_logs=quiet, **loopback)


@contextmanager
def hyperqueue_cluster() -> Iterator[hyperqueue.Client]:
    """The server and worker of its Python package, in a small process, which is quicker to fork."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", SERVE_HYPERQUEUE, folder], **pipes) as server,
    ):
        assert b"ready\n" in server.stdout
        yield hyperqueue.Client(folder)
