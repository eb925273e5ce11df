"""The pieces of HTML that the pages of all reports share. The user's text stays text in them."""

import string
from html import escape
from pathlib import Path

from xlalite._reports.wording import duration


def filled(template: Path, **fields: str) -> str:
    """Each field is HTML. The template also gets the shared style sheet, as `$style`."""
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return string.Template(template.read_text(encoding="utf-8")).substitute(fields, style=style)


def code(content: str) -> str:
    return f"<code>{escape(content)}</code>" if content else ""


def cell(content: str, detail: str = "") -> str:
    return f"<td>{escape(content)}{code(detail)}</td>"


def time_cell(seconds: float | None) -> str:
    return f"<td class=time>{escape(duration(seconds))}</td>"
