"""Tokens stay text in the page, the table and the pictures."""

import shutil
import warnings
from unittest.mock import patch

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from prover import Axis, scan_parameters
from tests import tiny
from tests.scan.helpers import plain

# The last three characters are the bytes of a Chinese character, which the pictures' font lacks.
MARKUP = "=$\\x{$ä¸Ń</script><img/src=x/onerror=alert(1)><!--"


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with patch.object(tiny, "TOKENS", [f"{MARKUP}{index}" for index in range(32)]):
        problem = plain(folder, tokenizer=True)
    axes = [Axis("log10_temperature", 0.05, 0.4, 3), Axis("memory", 0, 0.5, 2)]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        return scan_parameters(problem, axes, folder / "out", starts=2, certify=True)


def test_no_cell_of_the_table_is_a_formula(scan):
    table = pd.read_csv(scan.folder / "scan.csv")
    assert table.text.str.startswith('"=$').all()
    assert table.text.str.len().max() <= 400


def test_pointing_at_a_cell_shows_its_text_and_command(scan):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    table, events = pd.read_csv(scan.folder / "scan.csv"), []
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(offline=True, viewport={"width": 1300, "height": 900})
        for name in "pageerror", "dialog", "request":
            page.on(name, lambda _, name=name: events.append(name))
        page.goto((scan.folder / "scan.html").as_uri())
        canvas = page.locator("canvas")
        box = canvas.bounding_box()

        def place(cell):
            return {"x": (cell // 2 + 0.5) * box["width"] / 3, "y": (1.5 - cell % 2) * box["height"] / 2}

        def check(cell):
            rows = table[table.run // 2 == cell]
            assert page.locator(".text").all_text_contents() == rows.text.tolist()
            assert page.locator(".command").all_text_contents() == rows.command.tolist()
            assert (
                "certified" in " ".join(page.locator("#cell p").all_text_contents())
            ) == rows.certified.any()

        for cell in reversed(range(6)):
            canvas.hover(position=place(cell))
            check(cell)
        canvas.click(position=place(2))
        canvas.hover(position=place(5))
        check(2)
        page.keyboard.press("ArrowUp")
        check(3)
        assert "</script>" in page.locator(".text").first.text_content()
        assert "</script>" in page.locator("li").first.text_content()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert events == ["request"]  # the page itself
