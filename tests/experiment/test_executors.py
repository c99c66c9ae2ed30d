"""Executors with real processes: local workers, a Dask cluster on loopback, and interruptions."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from distributed import LocalCluster

from fuzzyflow.experiment import executors
from fuzzyflow.experiment.executors import LocalExecutor
from fuzzyflow.experiment.result_cache import ResultCache

PROGRAM_TEXT = """
pipeline tuned = discretize -> membership
    -> tune(structure=islands, scope=all, generations=20) -> sugeno
compare tuned, mlp(epochs=40) on sample("heart") { split kfold(repeats=3) }
train tuned -> evolve(structure=workers, generations=2) on sample("iris")
"""
LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


def parse_without_timings(json_text):
    """Return the fit records and the test records of a run, with `fit_seconds` set to 0."""
    output = json.loads(json_text)
    fit_records = [record | {"fit_seconds": 0} for record in output["results"] + output["models"]]
    return fit_records, output["tests"]


def start_run(directory, *options):
    """Start `fuzzyflow run` on `PROGRAM_TEXT`, in a process group of its own."""
    program_path = directory / "study.ff"
    program_path.write_text(PROGRAM_TEXT)
    return subprocess.Popen(
        [sys.executable, "-m", "fuzzyflow", "run", program_path, "--json", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_cached_fits(directory):
    return len(list(directory.glob(".fuzzyflow/*.json")))


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture(scope="module")
def serial_results(tmp_path_factory):
    stdout, _ = start_run(tmp_path_factory.mktemp("serial"), "--jobs", "1").communicate()
    return parse_without_timings(stdout)


def test_two_jobs_match_serial_results(serial_results, tmp_path):
    stdout, stderr = start_run(tmp_path, "--jobs", "2").communicate()
    assert parse_without_timings(stdout) == serial_results
    assert "Warning" not in stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["int", "kill"])
@pytest.mark.slow
def test_interrupted_run_leaves_no_worker_and_resumes(serial_results, tmp_path, signal_number):
    process = start_run(tmp_path, "--jobs", "2")
    parent = psutil.Process(process.pid)
    wait_until(
        lambda: (
            count_cached_fits(tmp_path) >= 3
            and any("LokyProcess" in str(child.cmdline()) for child in parent.children())
        )
    )
    children = parent.children()
    if signal_number == signal.SIGINT:
        os.killpg(process.pid, signal_number)  # Ctrl-C signals the entire process group
    else:
        os.kill(process.pid, signal_number)
    _, stderr = process.communicate()
    if signal_number == signal.SIGINT:
        assert "Traceback" not in stderr
    assert process.returncode != 0
    wait_until(lambda: not any(map(is_alive, children)))
    stdout, stderr = start_run(tmp_path, "--resume", "--jobs", "1").communicate()
    assert parse_without_timings(stdout) == serial_results
    assert "resumed 0" not in stderr


def test_task_of_dead_worker_is_retried_in_main_process(tmp_path):
    main_pid, crash_marker = os.getpid(), tmp_path / "crashed"

    def double_or_crash(number):
        if os.getpid() != main_pid:
            crash_marker.touch()
            os._exit(1)
        for _ in range(600):
            time.sleep(0 if crash_marker.exists() else 0.02)
        return number * 2

    with closing(LocalExecutor(2)) as executor:
        assert executor.map_tasks(double_or_crash, range(4)) == [0, 2, 4, 6]
    assert crash_marker.exists()


SIGNAL_MASK_SCRIPT = """
import os, pathlib, signal, time
from fuzzyflow.experiment.executors import LocalExecutor

def is_sigint_blocked(main_pid):
    if os.getpid() != main_pid:
        pathlib.Path("worker_started").touch()
    for _ in range(600):
        time.sleep(0 if os.path.exists("worker_started") else 0.02)
    return signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])

executor = LocalExecutor(2)
print(executor.map_tasks(is_sigint_blocked, [os.getpid()] * 2))
executor.close()
"""


def test_first_worker_starts_with_sigint_blocked(tmp_path):
    arguments = [sys.executable, "-c", SIGNAL_MASK_SCRIPT]
    assert subprocess.check_output(arguments, cwd=tmp_path, text=True) == "[False, True]\n"


def test_short_run_starts_no_worker():
    initial_children = set(psutil.Process().children())
    with closing(LocalExecutor(2)) as executor:
        assert set(executor.map_tasks(lambda _: os.getpid(), range(20))) == {os.getpid()}
        assert set(psutil.Process().children()) <= initial_children


def test_all_jobs_run_concurrently_and_are_reused_across_calls(tmp_path):
    def wait_at_barrier(directory):
        """Wait until three processes have registered in `directory`, and return this one's pid."""
        directory.mkdir(exist_ok=True)
        (directory / str(os.getpid())).touch()
        for _ in range(3000):
            time.sleep(0 if len(list(directory.iterdir())) == 3 else 0.02)
        return os.getpid()

    with closing(LocalExecutor(3)) as executor:
        first_pids = set(executor.map_tasks(wait_at_barrier, [tmp_path / "first"] * 3))
        second_pids = set(executor.map_tasks(wait_at_barrier, [tmp_path / "second"] * 3))
    assert len(first_pids) == 3
    assert second_pids == first_pids


@pytest.mark.slow
def test_cluster_matches_serial_results_after_worker_is_killed(serial_results, tmp_path):
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK_OPTIONS) as cluster:
        process = start_run(tmp_path, "--cluster", cluster.scheduler_address)
        wait_until(lambda: count_cached_fits(tmp_path) >= 3)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert parse_without_timings(stdout) == serial_results


@pytest.mark.parametrize(
    ("lost_component", "message"), [("workers", "has had no worker"), ("scheduler", "scheduler")]
)
@pytest.mark.slow
def test_cluster_loss_is_reported_and_completed_fits_are_cached(
    program, monkeypatch, lost_component, message
):
    text = 'compare nfhb on sample("iris") { split kfold(repeats=8) }'
    monkeypatch.setattr(executors, "_NO_WORKER_TIMEOUT_SECONDS", 1)
    store_result = ResultCache.store_result
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK_OPTIONS) as cluster:

        def store_result_and_stop_cluster(*arguments):
            store_result(*arguments)
            monkeypatch.setattr(ResultCache, "store_result", store_result)
            if lost_component == "workers":
                cluster.scale(0)
            else:
                cluster.close()

        monkeypatch.setattr(ResultCache, "store_result", store_result_and_stop_cluster)
        result = program(text, "--cluster", cluster.scheduler_address)
    assert result.exit_code == 2
    assert message in result.stderr
    assert "--resume" in result.stderr
    assert re.search("resumed [1-9]", program(text, "--resume").stderr)


def test_unreachable_cluster_is_reported(program, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        _, port = non_listening_socket.getsockname()
        result = program(PROGRAM_TEXT, "--cluster", f"tcp://127.0.0.1:{port}")
    assert result.exit_code == 2
    assert "cannot connect to a cluster" in result.stderr
