"""Run or check every code block and link in the documentation, and every example pipeline."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])
CODE_BLOCK_PATTERN = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK_PATTERN = re.compile(r"(?:\]\(|src=\")([^)\"]+)")
HEADING_PATTERN = re.compile(r"^#+ (.+)", re.MULTILINE)
FUZZYFLOW_LINE_PATTERN = re.compile(r"^(fuzzyflow .*)\n", re.MULTILINE)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def list_anchors(page):
    """Return the URL fragment of each heading of a Markdown `page`."""
    prose = CODE_BLOCK_PATTERN.sub("", page.read_text(encoding="utf-8"))
    return [
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in HEADING_PATTERN.findall(prose)
    ]


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for link in LINK_PATTERN.findall(page.read_text(encoding="utf-8")):
        relative_path, _, anchor = link.partition("#")
        linked_path = page.parent / relative_path if relative_path else page
        assert linked_path.exists(), link
        assert not anchor or anchor in list_anchors(linked_path), link


def run_shell_block(code, command):
    """Run a script, with its `fuzzyflow` lines in this process to avoid their start-up time."""
    for fragment in filter(None, FUZZYFLOW_LINE_PATTERN.split(code)):
        if not fragment.startswith("fuzzyflow "):
            subprocess.run(["sh", "-ec", fragment], check=True)
            continue
        command_line, _, output_path = fragment.partition(" > ")
        arguments = shlex.split(command_line)[1:]
        result = command(*arguments, *(["--jobs", "1"] if arguments[0] == "run" else []))
        assert result.exit_code == 0, result.stderr
        if output_path:
            Path(output_path).write_text(result.stdout, encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_code_blocks_run(page, command, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())  # as for a script, which may import an export
    is_example = page.parent.parent.name == "examples"
    shutil.copytree(page.parent if is_example else ROOT / "examples/loans", ".", dirs_exist_ok=True)
    if page.name == "deploying.md":
        Path("m.ff").write_text('train readable on load("loans.csv") { save "out/loans_model.ff" }')
        command("run", "m.ff")
    page_text = page.read_text(encoding="utf-8")
    for language, code in CODE_BLOCK_PATTERN.findall(page_text):
        if language == "ff":
            Path("block.ff").write_text(code, encoding="utf-8")
            assert command("check", "block.ff").stderr == ""
        elif language == "sh":
            run_shell_block(code, command)
        elif language == "python":
            Path("block.py").write_text(code, encoding="utf-8")
            runpy.run_path("block.py", run_name="__main__")
        else:
            assert language in ("text", "console")


def shorten_program(text):
    """Return a faster version of a program: no reports, and one split per comparison."""

    def insert_split_clause(match):
        statement, has_block = match[1], match[2] != "\n"
        return f"{statement} {{ split holdout(repeats=1) {'' if has_block else '}'}"

    text = re.sub(r"\n +(split|report) .*", "", text)
    return re.sub(r"^(compare .*?)( \{\n|\n\Z)", insert_split_clause, text, flags=re.MULTILINE)


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/*.ff")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_example_pipeline_runs(path, program, command):
    assert command("check", path).exit_code == 0
    for table_path in ROOT.glob("pipelines/*.csv"):
        shutil.copy(table_path, ".")
    output = program(shorten_program(path.read_text(encoding="utf-8")), "--json").json
    assert output["results"] or output["models"]
