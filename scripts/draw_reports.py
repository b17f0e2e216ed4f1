"""Draws the demo's reports for the README: python -m scripts.draw_reports

Needs Chromium. Run it again whenever the reports or the demo's recordings change.
"""

import contextlib
import io
import os
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from gpuready.cli.demo import FLEET
from gpuready.cli.sources import Source
from gpuready.cli.suite_options import SuiteChoice
from gpuready.reports import html, terminal
from tests.support.browser import Browser

IMAGES = Path(__file__).resolve().parents[1] / "docs/images"
COLUMNS = 118
# Black, red, green, yellow, blue, magenta, cyan and white.
COLOURS = ("000000", "ff7b72", "7ee787", "f5c242", "79c0ff", "d2a8ff", "76e3ea", "ffffff")
THEME = TerminalTheme((20, 23, 27), (240, 243, 246), [tuple(bytes.fromhex(c)) for c in COLOURS])
PAGE = (
    '<meta charset="utf-8"><body style="margin:16px;color:{foreground};background:{background}">'
    '<pre style="margin:0;font:14px/1.3 monospace">{code}</pre>'
)


def as_a_page(styled: str) -> str:
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(Text.from_ansi(styled), end="")
    return console.export_html(theme=THEME, code_format=PAGE, inline_styles=True)


def main() -> None:
    os.environ["COLUMNS"] = str(COLUMNS)
    # From inside the fleet's folder, so that the pictures show no path of this checkout.
    with contextlib.chdir(FLEET):
        fleet = Source(snapshots=[Path()], policy=Path("policy.yaml"))
        reports = fleet.audit(SuiteChoice().suite())
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Browser() as browser:
        page = Path(scratch, "report.html")
        page.write_text(html.render(reports), "utf-8")
        browser.open(page, size=(1100, 885))
        browser.evaluate("document.querySelector('details').open = true")
        browser.screenshot(IMAGES / "html-report.png")
        page.write_text(as_a_page(terminal.render(reports)), "utf-8")
        browser.open(page, size=(1030, 100))
        browser.screenshot(IMAGES / "terminal-report.png", whole=True)


if __name__ == "__main__":
    main()
