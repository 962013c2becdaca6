"""The tutorials show what they say, and the manual's pages agree with the product."""

import re
import runpy
import shlex
from pathlib import Path

import pyro
import pytest
import torch
import typer

import pplcrowd
from pplcrowd.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
COMMANDS = typer.main.get_command(app).commands
tutorials = runpy.run_path(str(ROOT / "docs" / "_site" / "tutorials.py"))
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter", r"ignore:\s*ArviZ is undergoing")


def run(name, folder):
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        found = tutorials["write_page"](name, folder)
    committed = tutorials["PAGES"].glob(tutorials["page_path"](name).stem + "*")
    assert {path.name for path in folder.iterdir()} == {path.name for path in committed}
    return found


@pytest.mark.parametrize("name", tutorials["PICTURES"])
def test_a_tutorials_page_has_its_scripts_words_and_code(name):
    page = tutorials["page_path"](name).read_text(encoding="utf-8")
    without_output = re.sub(r"```text\n.*?```\n\n|!\[[^\n]*\n\n", "", page, flags=re.DOTALL)
    assert without_output == tutorials["render"](name, lambda code: []), "Run `make tutorials`."


def test_the_data_owner_gains_at_each_step_and_finds_the_weak_annotators(tmp_path):
    found = run("data_owner", tmp_path)
    vote, from_labels, with_features, new = found["accuracy"]
    assert vote + 0.02 < from_labels < with_features - 0.02 and new > 0.9
    flags = pplcrowd.analysis.review_annotators(found["fit"])["flag"]
    assert list(flags.index[flags != ""]) == ["Gus"]
    assert found["fit"].confusions_.sel(true_class="eight", given_class="three").idxmax() == "Hal"


def test_the_evaluator_finds_the_true_rates_though_the_judges_favour_one_system(tmp_path):
    found = run("evaluator", tmp_path)
    rates, true = found["rates"], found["rates"]["true"]
    assert true.between(rates["low"], rates["high"]).mean() >= 0.75
    assert (rates["estimate"] - true).abs().max() < (found["passed"] - true).abs().max() / 2


def test_the_statistician_finds_the_copier_and_recovers_the_crowd_with_stock_svi(tmp_path):
    found = run("statistician", tmp_path)
    simulated = found["crowd"].accuracy.to_numpy()
    assert found["suspects"] == ("a0", "copier")
    assert found["share_right"] > max(0.85, simulated.mean() + 0.1)
    assert abs(found["summary"]["mean"].astype(float) - simulated).max() < 0.1


def test_the_researchers_model_passes_its_check_and_wins_on_its_own_crowd(tmp_path):
    found = run("researcher", tmp_path)
    assert found["check"]
    assert abs(found["middle"] - found["simulated"]).mean() < 0.15
    assert found["ranking"].index[0] == found["by_item"].index[0] == "grader"


def test_every_command_in_the_manual_parses():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    blocks = re.findall(r"^```(?:console|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    lines = re.findall(r"^(?:\$ )?pplcrowd (.*)", "\n".join(blocks), re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, arguments)


def test_the_table_of_commands_lists_them_all():
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    table = page[: page.index("\n## ")]
    assert set(re.findall(r"^\| `([a-z]+)", table, re.MULTILINE)) == set(COMMANDS)


def test_the_citation_names_this_version():
    assert f"\nversion: {pplcrowd.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
