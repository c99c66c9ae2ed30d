"""Fixtures that run the command in the test process, and a temporary PostgreSQL server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
lazy import psycopg

lazy from fuzzyflow.cli.app import main

# Test processes run in parallel, so limit each to one thread before numpy is imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The parsed standard output of a command that must have succeeded."""
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def results(self):
        """The JSON `results` without `fit_seconds`, which is not deterministic."""
        return [
            {key: value for key, value in record.items() if key != "fit_seconds"}
            for record in self.json["results"]
        ]


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Return a function that runs `fuzzyflow ARGUMENTS` in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["fuzzyflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture
def program(command):
    """Return a function that writes source text to study.ff and runs it with one job."""

    def run_program(source_text, *arguments):
        Path("study.ff").write_text(source_text, encoding="utf-8")
        return command("run", "study.ff", "--jobs", "1", *arguments)

    return run_program


@pytest.fixture(scope="session")
def postgres():
    """Start a server from Debian's PostgreSQL package on loopback, and yield a connection."""
    initdb_path = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb_path:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_tool(tool_name, *arguments):
            argv = [initdb_path.with_name(tool_name), "-D", "data", *arguments]
            subprocess.run(argv, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        password = os.urandom(16).hex()
        Path(directory, "password").write_text(password)
        authentication = ["-U", "test", "-A", "scram-sha-256", "--pwfile=password"]
        run_tool("initdb", *authentication, "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
        server_options = f"-h 127.0.0.1 -p {port} -k '' -F -c jit=off"
        run_tool("pg_ctl", "start", "--wait", "-l", "log", "-o", server_options)
        try:
            dsn = f"host=127.0.0.1 port={port} user=test password={password} dbname=postgres"
            with psycopg.connect(dsn, autocommit=True) as connection:
                yield connection
        finally:
            run_tool("pg_ctl", "stop", "--wait", "-m", "immediate")
