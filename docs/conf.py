"""How Sphinx builds the manual. Its source is the repository's root, so that links work here as they do in a clone."""

import re

import sparkps

project = "sparkps"
release = sparkps.__version__
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.mermaid"]

myst_heading_anchors = 4
myst_fence_as_directive = ["mermaid"]

default_role = "literal"  # Docstrings put code between single backticks.
napoleon_use_ivar = True
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True

html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def _is_param_or_accessor(app, what, name, member, skip, options):
    """Leave out each Param's attribute, getter and setter, since its estimator's docstring describes it."""
    is_param = type(member).__name__ in ("Param", "Option")
    if is_param or re.fullmatch(r"[gs]et(?!Vectors|NumTrees|Params)[A-Z]\w*", name):
        return True
    return None


def setup(app):
    """Sphinx calls this before it reads any page."""
    app.connect("autodoc-skip-member", _is_param_or_accessor)
