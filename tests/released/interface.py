"""Describes the public interface. A release is pinned with `python -m tests.released.interface > FILE.json`."""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import typer.main

PACKAGES = ("pplcrowd", "pplcrowd.data", "pplcrowd.models", "pplcrowd.inference", "pplcrowd.analysis")


def parameters(function):
    """Each parameter as it is declared, without its annotation: `*` marks those that are keyword-only."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(each.kind.name, "")
        + each.name
        + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """The public attributes that pplcrowd's own classes give to `kind`."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("pplcrowd")]
    return sorted({name for base in own for name in vars(base) if not name.startswith("_")})


def python_interface():
    """Each public name's parameters, or None for an attribute that is not called."""
    described = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            public, path = getattr(package, name), f"{package.__name__}.{name}"
            is_error = inspect.isclass(public) and issubclass(public, Exception)
            described[path] = None if is_error else parameters(public)
            for member in members(public) if inspect.isclass(public) else ():
                if member.startswith("set_") and member.endswith("_request"):  # scikit-learn generates these
                    continue
                value = getattr(public, member)
                described[f"{path}.{member}"] = parameters(value) if callable(value) else None
    return described


def command_line():
    """Each command's flags and arguments, with whether they are required and their defaults."""
    from pplcrowd.cli.app import app

    return {
        name: {
            each.opts[0] if each.opts[0].startswith("-") else f"argument {position}": [
                each.required,
                None if each.required else each.default,
            ]
            for position, each in enumerate(command.params)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def documented():
    """The part of `python_interface` that the code in the README, the manual and the examples shows."""
    root = Path(__file__).parents[2]
    pages = "\n".join(
        page.read_text(encoding="utf-8") for page in (root / "README.md", *root.glob("docs/**/*.md"))
    )
    code = [
        *re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL),
        *map(Path.read_text, root.glob("examples/*.py")),
    ]
    words = set(re.findall(r"\w+", " ".join(code)))
    return {
        path: shown
        and [each for each in shown if each[0] != "*" or each.lstrip("*").partition("=")[0] in words]
        for path, shown in python_interface().items()
        if set(path.split(".")) - {"data", "models", "inference", "analysis"} <= words
    }


def pinned():
    rows = [
        ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in part.items())
        for part in (documented(), command_line())
    ]
    return f'{{\n "python": {{\n{rows[0]}\n }},\n "commands": {{\n{rows[1]}\n }}\n}}\n'


if __name__ == "__main__":
    print(pinned(), end="")
