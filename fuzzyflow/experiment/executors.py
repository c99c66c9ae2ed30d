"""Executors that distribute tasks over local processes or over a Dask cluster."""

import logging
import os
import pickle
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing import resource_tracker
from queue import Empty, SimpleQueue
from typing import Any

from threadpoolctl import threadpool_limits
lazy import distributed
lazy from joblib import cpu_count
lazy from joblib.externals.loky import ProcessPoolExecutor

from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.version import __version__

type TaskFunction = Callable[[Any], Any]
type _CompletionQueue = SimpleQueue[tuple[int, Future[Any]]]  # task indices with their futures

_WORKER_START_DELAY_SECONDS = 0.5  # work that finishes sooner never starts a worker
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_CONNECT_TIMEOUT_SECONDS = 5
_NO_WORKER_TIMEOUT_SECONDS = 15  # long enough for Dask to restart a dead worker


class TaskExecutor(ABC):
    """Applies a function to many tasks, possibly in parallel."""

    @abstractmethod
    def iter_completed(
        self, function: TaskFunction, tasks: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Yield `(index, function(tasks[index]))` for every task, in completion order."""

    @abstractmethod
    def close(self) -> None:
        """Stop immediately, leaving no worker process of this executor running."""

    def map_tasks(self, function: TaskFunction, tasks: Iterable[Any]) -> list[Any]:
        """Return `function(task)` for every task, in the order of `tasks`."""
        results = dict(self.iter_completed(function, list(tasks)))
        return [results[index] for index in range(len(results))]


class LocalExecutor(TaskExecutor):
    """Runs tasks in this process and, after a delay, also in loky worker processes.

    This process takes tasks from the front of a deque, and the workers take them from the back.
    `joblib.Parallel` would leave this process idle while workers start, which adds about 0.6 s to
    every run. Here a short run starts no worker, and a long one never waits for a worker to start.
    """

    def __init__(self, job_count: int | None) -> None:
        self.job_count = job_count  # includes this process; None means one per core
        # Counts down across calls, since a genetic stage makes many short ones.
        self._remaining_delay = _WORKER_START_DELAY_SECONDS
        self._pool: Executor | None = None

    def iter_completed(
        self, function: TaskFunction, tasks: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        pending_indices = deque(range(len(tasks)))
        completion_queue: _CompletionQueue = SimpleQueue()

        def submit_next_task(pool: Executor, previous_future: Future[Any]) -> None:
            """Submit a single task, since a task that is queued in `pool` cannot be withdrawn."""
            if previous_future.exception():
                return
            try:
                index = pending_indices.pop()
            except IndexError:
                return
            future = _submit_call(pool, function, tasks[index])
            future.add_done_callback(lambda completed: completion_queue.put((index, completed)))
            future.add_done_callback(partial(submit_next_task, pool))

        def start_workers() -> None:
            self.job_count = self.job_count or cpu_count()
            for _ in range(min(len(pending_indices), self.job_count - 1)):
                pool = self._pool = self._pool or _create_process_pool(self.job_count - 1)
                # This no-op completes once a worker has started and can accept a real task.
                _submit_call(pool, os.getpid).add_done_callback(partial(submit_next_task, pool))

        timer = threading.Timer(self._remaining_delay, start_workers)
        start_time = time.monotonic()
        try:
            if self.job_count != 1:
                timer.start()
            for _ in tasks:
                index, future = _take_next_task(pending_indices, completion_queue)
                if future is None or future.exception():  # a dead worker's task is retried here
                    yield index, function(tasks[index])
                else:
                    yield index, future.result()
        finally:
            pending_indices.clear()
            timer.cancel()
            if timer.is_alive():
                timer.join()  # so that no pool is created after `close`
            elapsed_seconds = time.monotonic() - start_time
            self._remaining_delay = max(0, self._remaining_delay - elapsed_seconds)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]  # a loky extension


def _take_next_task(
    pending_indices: deque[int], completion_queue: _CompletionQueue
) -> tuple[int, Future[Any] | None]:
    """Return the index of the next task to handle, and its future if a worker ran it.

    Prefer a completed task, then a pending one. With neither, block until a worker completes one.
    """
    if completion_queue.empty():
        with suppress(IndexError):
            return pending_indices.popleft(), None
    return completion_queue.get()


def _submit_call(pool: Executor, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Submit a call to `pool`. A broken or closed pool yields a failed future, as a crash does."""
    try:
        return pool.submit(function, *arguments)
    except (RuntimeError, OSError) as error:
        failed_future: Future[Any] = Future()
        failed_future.set_exception(error)
        return failed_future


def _create_process_pool(worker_count: int) -> Executor:
    """Create a loky pool. Do not call it from the main thread: it blocks SIGINT in the caller."""
    pool: Executor = ProcessPoolExecutor(
        worker_count,
        env=_SINGLE_THREAD_ENVIRONMENT,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
    )
    # Ctrl-C signals every process of the terminal, and a worker that is still importing would
    # print a traceback. An initializer runs too late to prevent that, but a signal mask is
    # inherited.
    if sys.platform != "win32":
        resource_tracker.ensure_running()  # first, since starting the tracker clears the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    return pool


def _initialize_worker(parent_pid: int) -> None:
    """Make this worker process ignore SIGINT, and exit when `parent_pid` does."""

    def exit_with_parent() -> None:
        # loky's workers would otherwise outlive a parent that is killed.
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # for Windows, which has no signal masks
    threading.Thread(target=exit_with_parent, daemon=True).start()
    import_module("fuzzyflow.experiment.fitting")  # preload, so that no task waits for the import


class ClusterExecutor(TaskExecutor):
    """Runs tasks on the workers of the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        try:
            client_class: Any = distributed.Client  # triggers the lazy import
        except ImportError:
            raise FuzzyflowError(
                "`--cluster` requires Dask, which is not installed",
                'in a clone of fuzzyflow, run: pip install ".[cluster]"',
            ) from None
        self._address = address
        self._uploaded_function: TaskFunction | None = None
        self._function_future: Any = None
        try:
            self._client = client_class(
                address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
            raise FuzzyflowError(
                f"cannot connect to a cluster at `{address}`: {error}",
                "start `dask scheduler`, and pass its address as tcp://HOST:PORT",
            ) from error
        self._check_workers()

    def _check_workers(self) -> None:
        """Close the client and raise, unless there are workers and all run this version."""
        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
            # A lambda is pickled by value, so it also runs under another version of fuzzyflow.
            version_by_worker = self._client.run(lambda: __import__("fuzzyflow").__version__)
        except (OSError, ImportError, TimeoutError) as error:
            self.close()
            raise FuzzyflowError(
                f"the cluster at `{self._address}` has no usable worker: {error}",
                f"start `dask worker {self._address}` on a machine where fuzzyflow is installed",
            ) from error
        worker_versions = set(version_by_worker.values())
        if worker_versions != {__version__}:
            self.close()
            raise FuzzyflowError(
                f"the workers run fuzzyflow {', '.join(worker_versions)}, but this process runs "
                f"{__version__}"
            )

    def iter_completed(
        self, function: TaskFunction, tasks: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        try:
            function_future = self._upload_function(function)
            # The futures of this executor complete only once their results are in this process,
            # so `result` cannot block on a lost worker.
            executor = self._client.get_executor(pure=False)
            completed_futures: SimpleQueue[Future[Any]] = SimpleQueue()
            index_by_future = {}
            for index, task in enumerate(tasks):
                future = executor.submit(_run_pickled_task, pickle.dumps(task), function_future)
                index_by_future[future] = index
                future.add_done_callback(completed_futures.put)
            for _ in tasks:
                future = self._wait_for_future(completed_futures)
                yield index_by_future.pop(future), future.result()
        except (OSError, CancelledError, distributed.KilledWorker) as error:
            reason = str(error) or "the connection to its scheduler was lost"
            raise FuzzyflowError(
                f"the cluster at `{self._address}` failed: {reason}",
                "completed fits are cached: run again with `--resume`",
            ) from error

    def _upload_function(self, function: TaskFunction) -> Any:
        """Return a Dask future of `function`, which holds the tables and so is sent only once.

        It is submitted as a task, which the scheduler can rerun if the worker that holds its
        result dies. Scattered data would be lost with that worker.
        """
        if self._uploaded_function is not function:
            self._function_future = self._client.submit(
                pickle.loads, pickle.dumps(function), pure=False
            )
            self._uploaded_function = function
        return self._function_future

    def _wait_for_future(self, completed_futures: SimpleQueue[Future[Any]]) -> Future[Any]:
        """Return the next completed future, or time out if the cluster stays without workers.

        Dask itself would wait indefinitely, so poll the worker count while no future completes.
        """
        seconds_without_worker = 0
        while seconds_without_worker < _NO_WORKER_TIMEOUT_SECONDS:
            with suppress(Empty):
                return completed_futures.get(timeout=1)
            seconds_without_worker = 0 if self._client.nthreads() else seconds_without_worker + 1
        raise TimeoutError(f"it has had no worker for {seconds_without_worker} seconds")

    def close(self) -> None:
        # A client that is reconnecting to a lost scheduler logs a traceback as it closes.
        with distributed.utils.silence_logging_cmgr(logging.CRITICAL):
            self._client.close(timeout=_CONNECT_TIMEOUT_SECONDS)


def _run_pickled_task(pickled_task: bytes, function: TaskFunction) -> Any:
    """Run one task on a Dask worker. It is pickled because Dask unpacks tuples and dataclasses."""
    threadpool_limits(1)  # never restored, since another task may be running concurrently
    return function(pickle.loads(pickled_task))
