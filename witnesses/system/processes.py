"""Local worker processes that never outlive their caller."""

import os
import signal
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path

AVX512 = {f"avx512{part}" for part in ("f", "cd", "bw", "dq", "vl")}
ENVIRONMENT = {
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take loaded weights for a leak, and restart the worker
    # A heap that keeps large temporary arrays mapped.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28)),
}


def kernels() -> dict[str, str]:
    """The environment in which OpenBLAS uses AVX-512, if Linux reports that. It must precede numpy's import.

    OpenBLAS itself takes AVX2 for a model of processor that it does not know, as in many virtual machines.
    """
    report = Path("/proc/cpuinfo")
    wide = report.exists() and set(report.read_text().split()) >= AVX512
    return {"OPENBLAS_CORETYPE": os.environ.get("OPENBLAS_CORETYPE", "SkylakeX")} if wide else {}


def pool(most: int, environment: Mapping[str, str] = {}) -> Executor:
    """At most one one-threaded process for each core. Later calls reuse them, with what they have loaded."""
    import loky

    return loky.get_reusable_executor(
        max(1, min(most, loky.cpu_count())),
        timeout=120,
        env={**ENVIRONMENT, **kernels(), **environment},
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
