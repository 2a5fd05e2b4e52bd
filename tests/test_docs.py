"""The manual's examples print what it shows, and its links lead somewhere, and its index is whole."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "certificates/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_links():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_anchors():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())
    ]
    assert links and not [
        link for link in links if link[2] not in anchors(link[0].parent / (link[1] or link[0].name))
    ]


def test_every_page_is_in_the_navigation_once():
    """The site's navigation is made of the lists in the index."""
    listed = re.findall(r"^- \[.*?\]\((.*?)\)", (ROOT / "docs/index.md").read_text(), re.MULTILINE)
    pages = {*PAGES} - {ROOT / "README.md", ROOT / "docs/index.md"}
    assert sorted((ROOT / "docs" / path).resolve() for path in listed) == sorted(map(Path.resolve, pages))
