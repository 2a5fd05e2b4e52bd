"""A Dask cluster as an executor whose tasks fail, with the cause, when it cannot finish them."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from typing import Any

PATIENCE = 20  # seconds without a worker
TIMEOUT = 10  # seconds without an answer from the scheduler


class ClusterFault(OSError):
    """The message is one line that names the cause."""


class _Cluster(Executor):
    def __init__(self, client: Any, address: str) -> None:
        self.client, self.address = client, address
        self.pending: dict[Future[Any], Any] = {}
        self.fault: ClusterFault | None = None
        self.closing = threading.Event()

    def submit(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        if self.fault or self.client.status != "running":
            raise self.fault or self._gone()
        future: Future[Any] = Future()
        task = self.pending[future] = self.client.submit(function, *args, pure=False, **options)
        future.add_done_callback(lambda _: self.pending.pop(future).release())
        task.add_done_callback(lambda _: self._settle(future, task))
        if self.fault:
            self._fail(self.fault)
        return future

    def _gone(self) -> ClusterFault:
        return ClusterFault(f"the scheduler at {self.address} has gone or has dropped the work")

    def _settle(self, future: Future[Any], task: Any) -> None:
        with contextlib.suppress(InvalidStateError):  # it was cancelled, or has failed with all the others
            try:
                future.set_result(task.result())
            except Exception as error:
                future.set_exception(error if task.status == "error" else self._gone())

    def _fail(self, fault: ClusterFault) -> None:
        self.fault = fault
        for future in list(self.pending):
            with contextlib.suppress(InvalidStateError):
                future.set_exception(fault)

    def await_workers(self) -> None:
        deadline = time.monotonic() + PATIENCE
        try:
            while not self.client.nthreads() and not self.closing.wait(0.2):
                if time.monotonic() > deadline:
                    raise ClusterFault(f"the scheduler at {self.address} has had no workers for {PATIENCE} s")
        except ClusterFault:
            raise
        except Exception as error:  # a closed client raises many types
            raise self._gone() from error

    def watch(self) -> None:
        try:
            while not self.closing.wait(1):
                self.await_workers()
        except ClusterFault as fault:
            self._fail(fault)


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    """The workers of the Dask scheduler at `address`, if one is given. Raises ClusterFault."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ClusterFault('--scheduler needs Dask: install the "cluster" extra') from error
    for name in ["asyncio", *logging.root.manager.loggerDict]:
        if name.startswith(("asyncio", "distributed", "tornado")):  # which log each fault as tracebacks
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        client = Client(address, timeout=TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterFault(f"cannot reach the scheduler at {address}: {error}") from error
    executor = _Cluster(client, address)
    try:
        executor.await_workers()
        threading.Thread(target=executor.watch, daemon=True).start()
        yield executor
    finally:
        executor.closing.set()
        with contextlib.suppress(Exception):  # the work is over, whatever has become of the scheduler
            client.close(timeout=2)
