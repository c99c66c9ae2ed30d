"""Thread limits and a shared thread pool. Results never depend on the thread count."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from threading import Lock

from threadpoolctl import LibController, ThreadpoolController

_MAX_THREAD_COUNT = 4  # more would contend for the GIL between numpy calls
_MIN_TASKS_PER_THREAD = 2  # amortizes the cost of waking a thread
_MIN_PARALLEL_ELEMENT_COUNT = 2e6  # a few tenths of a millisecond of work
# The BLAS thread count before `limit_blas_threads` lowered it; 0 outside that context.
_original_thread_count = ContextVar("original_thread_count", default=0)


class _SharedBlasLimit:
    """A reference-counted limit of one BLAS thread.

    The limit is process-wide, so only the last of several concurrent fits may restore the counts.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._holder_count = 0
        self._saved_counts: dict[str, tuple[LibController, int]] = {}  # by library path

    @contextmanager
    def hold_limit(self, controller: ThreadpoolController) -> Iterator[None]:
        """Keep the libraries of `controller` at one thread until every holder has exited."""
        with self._lock:
            self._holder_count += 1
            for library in controller.lib_controllers:
                self._saved_counts.setdefault(library.filepath, (library, library.num_threads))
                library.set_num_threads(1)
        try:
            yield
        finally:
            with self._lock:
                self._holder_count -= 1
                while self._saved_counts and not self._holder_count:
                    _, (library, thread_count) = self._saved_counts.popitem()
                    library.set_num_threads(thread_count)

    def get_thread_count(self, library: LibController) -> int:
        """Return the thread count of `library`, disregarding this limit."""
        with self._lock:
            _, thread_count = self._saved_counts.get(library.filepath, (None, library.num_threads))
        return int(thread_count)


_blas_limit = _SharedBlasLimit()


@contextmanager
def limit_thread_pools(controller: ThreadpoolController | None = None) -> Iterator[None]:
    """Limit every BLAS and OpenMP library of `controller`, by default all loaded ones, to 1 thread.

    `run_in_threads` is also serial, unless an enclosing `limit_blas_threads` recorded its count.
    """
    controller = controller or ThreadpoolController()
    token = _original_thread_count.set(_original_thread_count.get() or 1)
    try:
        with (
            _blas_limit.hold_limit(controller.select(user_api="blas")),
            controller.select(user_api="openmp").limit(limits=1),  # this limit is per thread
        ):
            yield
    finally:
        _original_thread_count.reset(token)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. `run_in_threads` may still use the original thread count.

    The matrices are small, so on a busy machine BLAS threads only wait for each other.
    """
    token = _original_thread_count.set(_get_available_thread_count())
    try:
        with _blas_limit.hold_limit(_get_blas_controller()):
            yield
    finally:
        _original_thread_count.reset(token)


def run_in_threads[TaskT](
    worker: Callable[[Iterator[TaskT]], None],
    tasks: Sequence[TaskT],
    element_count: float = math.inf,
) -> None:
    """Call `worker` once per thread, each with an iterator over a shared queue of `tasks`.

    The thread count is at most that of BLAS, so `OMP_NUM_THREADS` and threadpoolctl limit it.
    `element_count` estimates how many array elements the tasks read; a small workload runs on the
    calling thread alone.
    """
    if element_count < _MIN_PARALLEL_ELEMENT_COUNT:
        worker(iter(tasks))
        return
    thread_count = min(
        _get_available_thread_count(), _MAX_THREAD_COUNT, len(tasks) // _MIN_TASKS_PER_THREAD
    )
    task_queue = deque(tasks)

    def consume_tasks() -> Iterator[TaskT]:
        with suppress(IndexError):
            while True:
                yield task_queue.popleft()

    with limit_blas_threads():
        futures = [
            _get_thread_pool(os.getpid()).submit(worker, consume_tasks())
            for _ in range(thread_count - 1)
        ]
        try:
            worker(consume_tasks())
        finally:
            task_queue.clear()  # so that an interrupt stops the other threads
        for future in futures:
            if not future.cancel():
                future.result()


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool, cached by `process_id` because threads do not survive a fork."""
    return ThreadPoolExecutor(_MAX_THREAD_COUNT - 1)


def _get_available_thread_count() -> int:
    """Return the BLAS thread count, disregarding `limit_blas_threads`."""
    return _original_thread_count.get() or min(
        map(_blas_limit.get_thread_count, _get_blas_controller().lib_controllers), default=1
    )


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
