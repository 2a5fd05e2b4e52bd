"""The manual as a site. In the project's root, run `sphinx-build -W -c docs . site`."""

import re
import tomllib
from pathlib import Path

from sphinx.application import Sphinx

project = "orbitproof"
release = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["version"]

extensions = ["myst_parser", "sphinx_click"]
root_doc = "docs/index"
include_patterns = ["docs/*.md", "certificates/README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
exclude_patterns = [".*", "site"]
myst_heading_anchors = 6
nitpicky = True
suppress_warnings = ["myst.header"]  # a lemma has a third-level heading on any page
smartquotes = False  # the quotes about a token's text are the ones that the commands print
highlight_language = "none"
default_role = "literal"  # for the backticks in the commands' help

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
html_use_index = False
html_show_search_summary = False  # which a browser cannot fetch from a local folder


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """The navigation repeats the index: a part for each section, and a page for each item of its list."""
    if page == root_doc:
        for section in source[0].split("\n## ")[1:]:
            if items := re.findall(r"^- \[(.*?)\]\((.*?)\)", section, re.MULTILINE):
                entries = "".join(f"{title} <{path}>\n" for title, path in items)
                source[0] += (
                    f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n{entries}```\n"
                )


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
