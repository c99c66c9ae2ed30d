"""Outputs never overwrite an input, are written atomically, and back up edited files."""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import load_sample_frame

from fuzzyflow import interpreter
from fuzzyflow.errors import FuzzyflowError
from fuzzyflow.experiment.fitting import fit_and_evaluate
from fuzzyflow.files import check_output_path, compute_checksum, write_output_file


@pytest.fixture(autouse=True)
def table_bytes(command):
    """Write `t.csv` to the temporary working directory of `command`, and return its content."""
    X, y = load_sample_frame("iris")
    X.assign(y=y).to_csv("t.csv", index=False)
    return Path("t.csv").read_bytes()


def make_train_program(clauses):
    return f'train quantiles -> sugeno(rules=2) on load("t.csv") {{ {clauses} }}'


def list_backups():
    return sorted(path.as_posix() for path in Path().rglob("*.kept-*"))


@pytest.mark.parametrize("output_path", ["new/../t.csv", "soft.csv", "hard.csv", "here/a/../t.csv"])
def test_output_path_aliasing_an_input_is_rejected(program, command, table_bytes, output_path):
    Path("soft.csv").symlink_to("t.csv")
    Path("hard.csv").hardlink_to("t.csv")
    Path("here").symlink_to(".")
    program(make_train_program('save "m.ff"'))
    for result in (
        program(make_train_program(f'report "{output_path}"')),
        command("predict", "m.ff", "t.csv", "--output", output_path),
        command("export", "m.ff", "--to", "fll", "--output", "new/../m.ff"),
    ):
        assert (result.exit_code, result.stdout) == (2, "")
        assert "also an input" in result.stderr
    assert Path("t.csv").read_bytes() == table_bytes


def test_input_directory_is_protected_and_checksummed_recursively():
    Path("parts/2020").mkdir(parents=True)
    Path("parts/2020/a.parquet").symlink_to("../../t.csv")
    for output_path in ("parts/new.csv", "parts/2020/a.parquet", "a/../parts/b/c.csv", "t.csv"):
        with pytest.raises(FuzzyflowError, match="also an input"):
            check_output_path(Path(output_path), [Path("parts")])
    check_output_path(Path("parts.csv"), [Path("parts")])
    initial_checksum = compute_checksum(Path("parts"))
    Path("t.csv").write_text("changed")
    assert compute_checksum(Path("parts")) != initial_checksum


def test_figure_directory_does_not_overwrite_inputs(program, table_bytes):
    result = program(make_train_program('report "t.csv.svg"'))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "is not a directory" in result.stderr
    program(make_train_program('report "r.svg"'))
    figure_path = min(Path("r").glob("*.svg"))
    figure_path.unlink()
    figure_path.symlink_to("../t.csv")
    assert "also an input" in program(make_train_program('report "r.svg"')).stderr
    assert Path("t.csv").read_bytes() == table_bytes


def test_rerun_backs_up_only_edited_outputs(program):
    text = make_train_program('save "out/m.ff" report "out/r.csv" report "out/r.md"')
    program(text)
    program(text.replace("rules=2", "rules=1"))
    assert list_backups() == []
    edited_text = Path("out/m.ff").read_text() + "# checked by Ann\n"
    Path("out/m.ff").write_text(edited_text)
    result = program(text)
    assert result.exit_code == 0
    assert "saved a backup as `out/m.kept-1.ff`" in result.stderr
    assert "Ann" not in Path("out/m.ff").read_text()
    program(text)
    assert list_backups() == ["out/m.kept-1.ff"]
    assert Path("out/m.kept-1.ff").read_text() == edited_text


def test_unrecorded_file_is_backed_up_once_per_content():
    path = Path("notes.md")
    for user_text in ("first", "second", "first"):
        path.write_text(user_text)
        assert write_output_file(path, "a report", Path())
        assert not write_output_file(path, b"another report", Path())
    assert [Path(backup).read_text() for backup in list_backups()] == ["first", "second"]
    path.write_text("the same")
    assert not write_output_file(path, "the same", Path())


def test_table_checksum_is_computed_at_load_time(program, table_bytes, monkeypatch):
    def delete_table_and_fit(*arguments):
        Path("t.csv").unlink()
        return fit_and_evaluate(*arguments)

    monkeypatch.setattr(interpreter, "fit_and_evaluate", delete_table_and_fit)
    output = program(make_train_program(""), "--json").json
    assert output["checksums"] == {"t": hashlib.sha256(table_bytes).hexdigest()}


def test_sigterm_preserves_existing_output_and_removes_temporary_file(
    program, command, monkeypatch
):
    def generate_until_terminated(*arguments):
        yield "partial output"
        assert callable(signal.getsignal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)

    program(make_train_program('save "m.ff"'))
    Path("scored.csv").write_text("old")
    initial_paths = set(Path().iterdir())
    monkeypatch.setattr("fuzzyflow.cli.scoring.generate_prediction_csv", generate_until_terminated)
    assert command("predict", "m.ff", "t.csv", "--output", "scored.csv").exit_code == 143
    assert set(Path().iterdir()) == initial_paths
    assert Path("scored.csv").read_text() == "old"


def test_broken_pipe_does_not_prevent_writing_outputs():
    Path("p.ff").write_text(
        make_train_program('save "m.ff" report "a.md"') + make_train_program('save "n.ff"')
    )
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = [sys.executable, "-m", "fuzzyflow", "run", "p.ff"]
    exit_code = subprocess.call(arguments, stdout=write_descriptor, stderr=write_descriptor)
    os.close(write_descriptor)
    assert exit_code == 0
    assert all(Path(name).exists() for name in ("m.ff", "a.md", "n.ff"))


@pytest.mark.parametrize(
    "arguments", [("predict", "m.ff", "t.csv"), ("export", "m.ff", "--to", "python")]
)
def test_output_option_backs_up_a_hand_written_file(program, command, arguments):
    program(make_train_program('save "m.ff"'))
    for name in ("notes.txt", "expert.ff"):
        Path(name).write_text("by hand")
    assert command(*arguments, "--output", "expert.ff").exit_code == 2
    assert "saved a backup" in command(*arguments, "--output", "notes.txt").stderr
    assert command(*arguments, "--reasons", 1, "--output", "notes.txt").exit_code == 0
    assert list_backups() == ["notes.kept-1.txt"]
    assert Path("expert.ff").read_text() == Path("notes.kept-1.txt").read_text() == "by hand"


@pytest.mark.parametrize("phase", ["computing", "copying"])
def test_sigkill_leaves_no_temporary_file(phase):
    script = f"""
import os, pathlib, shutil
from fuzzyflow.files import write_output_file

def kill_process(*arguments):
    os.kill(os.getpid(), 9)

def generate_chunks():
    yield "partial" * 10_000
    if {phase == "computing"}:
        kill_process()

shutil.copyfileobj = kill_process
write_output_file(pathlib.Path("out/a.csv"), generate_chunks())
"""
    assert subprocess.call([sys.executable, "-c", script]) == -signal.SIGKILL
    if phase == "computing":
        assert os.listdir("out") == []
    write_output_file(Path("out/a.csv"), "complete")
    assert sorted(os.listdir("out")) == [".fuzzyflow", "a.csv"]
