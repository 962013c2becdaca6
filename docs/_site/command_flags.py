"""Adds every command's flags to docs/command-line.md, from the definitions that `--help` prints."""

from collections import defaultdict
from typing import Any

import typer
from sphinx.application import Sphinx

from pplcrowd.cli.app import app as commands


def spelling(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value + "..." * (parameter.nargs == -1)
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {value}"


def describe(name: str, command: Any) -> str:
    usage = ["pplcrowd", name, *(spelling(each) for each in command.params if each.required)]
    usage += ["[OPTIONS]"] * any(not each.required for each in command.params)
    panels = defaultdict(list)
    for each in command.params:
        text = (each.help or "").replace("<", r"\<").replace("|", r"\|")
        panels[each.rich_help_panel or "Arguments and options"].append(f"| `{spelling(each)}` | {text} |")
    tables = ["\n".join([f"| {panel} | |", "|---|---|", *rows]) for panel, rows in panels.items()]
    return "\n\n".join([f"### {name}", command.help, f"```text\n{' '.join(usage)}\n```", *tables])


def add_flags(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "docs/command-line":
        sections = [describe(*each) for each in typer.main.get_command(commands).commands.items()]
        source[0] = "\n\n".join([source[0], "## Every flag", *sections])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_flags)
