"""The shared thread pool."""

from contextvars import Context

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fuzzyflow.threads import limit_blas_threads, limit_thread_pools, run_in_threads


def test_exception_in_any_thread_propagates():
    with threadpool_limits(3), pytest.raises(ZeroDivisionError):
        run_in_threads(lambda tasks: [1 / task for task in tasks], range(-50, 50))


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("create_limit", [limit_blas_threads, limit_thread_pools])
def test_overlapping_limits_hold_until_the_last_exits(create_limit):
    np.eye(2) @ np.eye(2)  # BLAS must be loaded
    first_context, second_context = Context(), Context()  # as on two threads
    first_limit, second_limit = limit_thread_pools(), create_limit()
    with threadpool_limits(3):
        first_context.run(first_limit.__enter__)
        second_context.run(second_limit.__enter__)
        first_context.run(first_limit.__exit__, None, None, None)
        counts_while_held = get_blas_thread_counts()
        second_context.run(second_limit.__exit__, None, None, None)
        assert (counts_while_held, get_blas_thread_counts()) == ({1}, {3})
