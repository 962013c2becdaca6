"""Writes docs/api/: a page for each public package, and one for each name in its `__all__`."""

import inspect
import shutil
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from sidebar import toctree
from sphinx.application import Sphinx

PACKAGES = ["pplcrowd", "pplcrowd.data", "pplcrowd.models", "pplcrowd.inference", "pplcrowd.analysis"]
MEMBER_KINDS = (FunctionType, classmethod, staticmethod, property, cached_property)


def heading(text: str) -> str:
    return f"{text}\n{'=' * len(text)}\n"


def own_members(cls: type) -> list[str]:
    """Public members with a docstring of ours, which leaves out what torch, Pyro and scikit-learn pass down."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("pplcrowd")]
    members = [(name, member) for base in ours for name, member in vars(base).items()]
    return sorted(
        {
            name
            for name, member in members
            if not name.startswith("_") and isinstance(member, MEMBER_KINDS) and member.__doc__
        }
    )


def name_page(path: str, target: Any) -> str:
    package, name = path.rsplit(".", 1)
    lines = [heading(name), f".. currentmodule:: {package}\n"]
    if not inspect.isclass(target):
        return "\n".join([*lines, f".. autofunction:: {name}\n"])
    lines.append(f".. {'autoexception' if issubclass(target, Exception) else 'autoclass'}:: {name}")
    if members := own_members(target):
        lines.append(f"   :members: {', '.join(members)}")
    return "\n".join([*lines, ""])


def pages() -> dict[str, str]:
    """The text of each page by its name. A name that two packages export is described under the first."""
    homes: dict[Any, str] = {}
    found = {}
    for package in PACKAGES:
        module = import_module(package)
        targets = [getattr(module, name) for name in module.__all__]
        for name, target in zip(module.__all__, targets, strict=True):
            homes.setdefault(target, f"{package}.{name}")
        own = [homes[target] for target in targets if homes[target].rpartition(".")[0] == package]
        found |= {path: name_page(path, target) for target, path in homes.items() if path in own}
        found[package] = "\n".join(
            [
                heading(package),
                f".. py:module:: {package}\n",
                inspect.getdoc(module).split("\n\n")[0],
                "\n.. currentmodule:: None",
                "\n.. autosummary::\n   :nosignatures:\n",
                *(f"   ~{homes[target]}" for target in targets),
                "\n.. toctree::\n   :hidden:\n",
                *(f"   {path}" for path in own),
                "",
            ]
        )
    return found


def write_pages(app: Sphinx) -> None:
    folder = Path(app.confdir) / "api"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, text in pages().items():
        (folder / f"{name}.rst").write_text(text, encoding="utf-8")


def link_packages(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "docs/python":
        for package in PACKAGES:
            source[0] = source[0].replace(f"| `{package}` |", f"| [`{package}`](api/{package}.rst) |")
        source[0] += toctree([f"api/{package}" for package in PACKAGES])


def keep_colons(app: Sphinx, kind: str, name: str, target: Any, options: Any, lines: list[str]) -> None:
    """Napoleon would take what stands before a property's first colon for its type."""
    if kind == "property":
        lines[:] = [*(inspect.getdoc(target) or "").splitlines(), ""]


def link_other_packages(app: Sphinx, env: Any, node: Any, text: Any) -> Any:
    """A docstring names `CrowdModel` without its package."""
    for package in PACKAGES if node["refdomain"] == "py" else ():
        target = f"{package}.{node['reftarget']}"
        if target in env.domains["py"].objects:
            return env.domains["py"].resolve_xref(env, node["refdoc"], app.builder, "obj", target, node, text)
    return None


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages)
    app.connect("source-read", link_packages)
    app.connect("autodoc-process-docstring", keep_colons, priority=600)
    app.connect("missing-reference", link_other_packages)
