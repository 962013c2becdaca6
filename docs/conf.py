"""Sphinx's settings. `make docs` builds from the repository's root, so links work as they do on a code host."""

import sys
from pathlib import Path

from pplcrowd import __version__

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = "pplcrowd"
author = "The pplcrowd contributors"
release = __version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "api_pages",
    "command_flags",
    "formulas",
    "sidebar",
]

root_doc = "docs/index"
include_patterns = ["docs/**", "README.md", "CONTRIBUTING.md", "CHANGELOG.md", "experiments/*.md"]
exclude_patterns = [".*", "build", "experiments/cache", "tests"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes = False

default_role = "py:obj"
autosummary_generate = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # or an attribute such as classes_ loses its underscore

html_theme = "furo"
html_title = f"pplcrowd {release}"
html_extra_path = ["_site/index.html"]
html_static_path = ["_site/manual.css"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".linenos, .gp"
