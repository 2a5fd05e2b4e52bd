"""Local worker processes that never outlive their caller."""

import os
import signal
import threading
import time
from concurrent.futures import Executor

ENVIRONMENT = {
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take loaded weights for a leak, and restart the worker
    # A heap that keeps large temporary arrays mapped.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}


def pool(most: int) -> Executor:
    """At most one one-threaded process for each core. Later calls reuse them, with what they have loaded."""
    import loky

    return loky.get_reusable_executor(
        max(1, min(most, loky.cpu_count())),
        timeout=120,
        env=ENVIRONMENT,
        initializer=_serve,
        initargs=(os.getpid(),),
    )


def stop_workers() -> None:
    """End this process's workers at once. Exiting would otherwise wait for their tasks."""
    import multiprocessing

    for worker in multiprocessing.active_children():
        worker.terminate()


def _serve(caller: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's
    threading.Thread(target=_end_with, args=(caller,), daemon=True).start()


def _end_with(caller: int) -> None:
    import psutil

    try:
        process = psutil.Process(caller)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    except psutil.NoSuchProcess:
        pass
    os._exit(1)
