"""Formulas as MathML. The site then needs no network, and a formula with a mistake fails the build."""

import re

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

# Browsers put no space between a function's name and its argument, and would show "logp".
AFTER_FUNCTION = re.compile(r"<mo>(?:&ApplyFunction;|\u2061)</mo>(?!\s*<mo[^>]*>\()")
THIN_SPACE = '<mspace width="0.17em"></mspace>'


def write(translator: HTML5Translator, node: nodes.Element) -> None:
    is_block = isinstance(node, nodes.math_block)
    try:
        formula = AFTER_FUNCTION.sub(THIN_SPACE, tex2mathml(node.astext(), as_block=is_block))
        translator.body.append(f'<div class="math-wrapper">{formula}</div>' if is_block else formula)
    except MathError as error:
        logging.getLogger(__name__).warning(f"{error} In: {node.astext()}", location=node)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write, None), (write, None))
