"""Sphinx settings. Build with ``nox -s docs``."""

import shutil
from pathlib import Path

DOCS = Path(__file__).parent

project = html_title = "Model fitting suite"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
html_theme = "furo"
html_show_copyright = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]  # This style allows several names in one entry.
toc_object_entries_show_parents = "hide"

# The notebooks are stored without outputs, outside the folder that Sphinx reads. The site runs copies.
shutil.rmtree(DOCS / "notebooks", ignore_errors=True)
shutil.copytree(DOCS.parent / "notebooks", DOCS / "notebooks", ignore=shutil.ignore_patterns(".*"))
nb_execution_mode = "force"
nb_execution_excludepatterns = ["pymc-and-arviz.ipynb"]  # PyMC is large; `nox -s notebooks` runs this one.
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 600
nb_merge_streams = True
