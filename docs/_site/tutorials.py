"""Runs the tutorials' scripts, and writes each as a page of docs/tutorials with its output and pictures.

The scripts are in the percent format that editors and Jupytext open as notebooks.
"""

import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parents[2]
PAGES = ROOT / "docs" / "tutorials"
PICTURES = {
    "data_owner": ["Each annotator's accuracy with its interval", "Hal's confusion matrix"],
    "evaluator": ["Each system's share of right answers with its interval, beside the judges' figure"],
    "statistician": [
        "A forest plot of the annotators' accuracy",
        "Observed against predicted agreement, with one pair far above the rest",
        "The loss by step",
    ],
    "researcher": ["Inferred against simulated leniency", "The most lenient grader's confusion matrix"],
}
"""By tutorial, a description of each of its pictures for readers who cannot see them."""


def page_path(name: str, folder: Path = PAGES) -> Path:
    return folder / f"{name.replace('_', '-')}.md"


def render(name: str, run_cell: Callable[[str], list[str]]) -> str:
    """The page of examples/NAME.py. `run_cell` gives the blocks that follow a cell of code."""
    script = (ROOT / "examples" / f"{name}.py").read_text(encoding="utf-8")
    blocks = []
    for cell in re.split(r"^# %%", script, flags=re.MULTILINE)[1:]:
        kind, _, text = cell.partition("\n")
        if "[markdown]" in kind:
            blocks.append(re.sub(r"^# ?", "", text.strip(), flags=re.MULTILINE))
        else:
            blocks += [f"```python\n{text.strip()}\n```", *run_cell(text)]
    blocks[0] += (
        f"\n\nThis page is made from [examples/{name}.py](../../examples/{name}.py), which runs in under a minute."
    )
    return "\n\n".join(blocks) + "\n"


def write_page(name: str, folder: Path = PAGES) -> dict[str, Any]:
    """Run a tutorial in a temporary folder, write its page and pictures, and return its variables."""
    page, variables = page_path(name, folder), {"__name__": "__main__"}
    descriptions = enumerate(PICTURES[name], 1)

    def run_cell(code: str) -> list[str]:
        pictures = []

        def show() -> None:
            number, description = next(descriptions)
            plt.savefig(folder / f"{page.stem}-{number}.png", dpi=90, bbox_inches="tight")
            plt.close("all")
            pictures.append(f"![{description}]({page.stem}-{number}.png)")

        with contextlib.redirect_stdout(io.StringIO()) as printed, mock.patch.object(plt, "show", show):
            exec(code, variables)
        output = re.sub(r" +\n", "\n", printed.getvalue())
        return [f"```text\n{output}```"] * bool(output) + pictures

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        text = render(name, run_cell)
    page.write_text(text, encoding="utf-8")
    return variables


if __name__ == "__main__":
    for tutorial in sys.argv[1:] or PICTURES:
        write_page(tutorial)
