"""The manual as a site: python -m sphinx -W docs build/site"""

import html
import re
from importlib import metadata
from importlib.util import find_spec
from itertools import pairwise

from docutils import nodes
from latex2mathml.converter import convert

project, release = "robustopt", metadata.version("robustopt")
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme, html_title, html_show_copyright = "furo", "robustopt", False
html_math_renderer = "mathml"
html_static_path, html_css_files = ["static"], ["site.css"]
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
autodoc_mock_imports = [] if find_spec("torch") else ["torch"]
autodoc_member_order, autodoc_typehints = "bysource", "none"


def write_math(translator, node):
    """As MathML, which browsers draw without a script or a network."""
    is_block = isinstance(node, nodes.math_block)
    markup = convert(node.astext(), display="block" if is_block else "inline")
    if unknown := re.findall(r"\\[a-zA-Z]+", html.unescape(markup)):
        raise ValueError(f"{unknown[0]} has no MathML form, in {node.astext()}")
    bars = r"<mo[^>]*>(&#x02016;|&#x0007C;)</mo>"  # they would stretch to the tallest sum beside them
    markup = re.sub(bars, r'<mo stretchy="false" lspace="0" rspace="0">\1</mo>', markup)
    translator.body.append(f'<div class="formula">{markup}</div>' if is_block else markup)
    raise nodes.SkipNode


def as_restructured_text(app, kind, name, thing, options, lines):
    """Docstrings have plain mathematics, and lists of ``name : meaning`` under underlined headings."""
    written, is_listing = [], False
    for line, following in pairwise([*lines, ""]):
        line = re.sub(r"``.*?``|([|*]|_(?!\w))", lambda found: "\\" + found[1] if found[1] else found[0], line)
        if re.fullmatch("-{4,}", following):
            written, is_listing = [*written, f".. rubric:: {line}", ""], True
        elif is_listing and (entry := re.fullmatch(r"(\S.*?) : (.*)", line)):
            written += ["", f"``{entry[1].replace(chr(92), '')}``", f"    {entry[2]}"]
        elif not re.fullmatch("-{4,}", line):
            written.append(line)
    lines[:] = written


def setup(app):
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
    app.connect("autodoc-process-docstring", as_restructured_text)
