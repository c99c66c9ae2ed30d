"""The generated stage reference."""

from helpers import ROOT

from fuzzyflow.language.reference import render_markdown


def test_stages_command_shows_options_and_presets(command):
    assert "overlap=25%" in command("stages").stdout
    assert "-> sugeno(thresholds=true" in command("stages", "readable").stdout
    assert "from 1% to 50%" in command("stages", "tune").stdout
    assert "did you mean `tune`?" in command("stages", "tun").stderr


def test_stage_reference_page_is_up_to_date():
    page_text = (ROOT / "docs/stages.md").read_text(encoding="utf-8")
    assert page_text == render_markdown() + "\n", "run `make docs`"
