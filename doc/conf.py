"""Settings of the manual. Build it with ``sphinx-build -W doc doc/_build``."""

import skcrm

project = "skcrm"
release = skcrm.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "code"
myst_heading_anchors = 3
# Docstrings quote the values of options.
smartquotes = False

autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"skcrm {release}"
html_show_copyright = False


def _is_not_own_method(app, what, name, member, skip, options):
    """Leave out inherited boilerplate, and what "Attributes" describes already."""
    function = getattr(member, "__func__", getattr(member, "fget", member))
    module = getattr(function, "__module__", None) or ""
    is_own = callable(function) and module.startswith("skcrm")
    return True if what != "module" and not is_own else None


def setup(app):
    app.connect("autodoc-skip-member", _is_not_own_method)
