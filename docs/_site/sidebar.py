"""Makes the sidebar from the tables of docs/index.md, since a code host would show a toctree as source code."""

import re

from sphinx.application import Sphinx


def toctree(pages: list[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "experiments/README":
        source[0] += toctree(list(dict.fromkeys(re.findall(r"\]\((\w+)\.md\)", source[0]))))
    if page == app.config.root_doc:
        for section in source[0].split("\n## ")[1:]:
            links = re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", section, re.MULTILINE)
            if links:
                source[0] += toctree([f"{title} <{path}>" for title, path in links], section.splitlines()[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
