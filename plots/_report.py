"""Self-contained HTML reports. The template escapes all text."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure


class Section(NamedTuple):
    """A heading, a paragraph, and a figure or a table whose first row is its header."""

    heading: str
    text: str = ""
    figure: Figure | None = None
    table: Sequence[Sequence[str]] = ()


def render(title: str, verdict: str, sections: Sequence[Section]) -> str:
    """The page, with its figures embedded."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("tngp.plots"), autoescape=True)
    environment.filters["png"] = _png
    page = environment.get_template("report.html")
    return page.render(title=title, verdict=verdict, sections=sections)


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode("ascii")
