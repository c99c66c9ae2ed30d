"""Kernels run whatever the state of their disk cache."""

import numba
import pytest

from fuzzyflow.learn.histogram.jit import compile_kernel


def increment_value(value):
    return value + 1


def run_new_kernel():
    """Run a new kernel, as a new process would, and return whether it came from the cache."""
    kernel = compile_kernel(increment_value)
    assert kernel(1) == 2
    return bool(kernel.stats.cache_hits)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert not run_new_kernel()
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:200] + bytes(400) + content[600:]],
    ids=["emptied", "zeroed"],
)
def test_damaged_cache_file_is_replaced(cache_directory, suffix, damage):
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [run_new_kernel(), run_new_kernel()] == [False, True]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_kernel_runs_if_a_cache_file_cannot_be_read_or_replaced(cache_directory, suffix):
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.unlink()
    path.mkdir()
    assert not run_new_kernel()
