"""Self-contained HTML reports, whose template escapes all text, and tables for the terminal."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

_DPI, _PIXELS_PER_INCH = 140, 86


class Section(NamedTuple):
    """A heading, a paragraph, and figures, a table whose first row is its header, or notes."""

    heading: str
    text: str = ""
    figures: Sequence[Figure] = ()
    table: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()


def render(title: str, findings: Sequence[str], sections: Sequence[Section]) -> str:
    """The page, with its figures embedded."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("tngp.plots"), autoescape=True)
    environment.filters.update(
        png=_png, pixels=lambda f: round(_PIXELS_PER_INCH * f.get_figwidth())
    )
    template = environment.get_template("report.html")
    with warnings.catch_warnings(record=True, action="always") as caught:
        page = template.render(title=title, findings=findings, sections=sections)
    lacking = "The figures' font lacks some letters of the names, which show as boxes."
    for message in {lacking if "Glyph" in str(w.message) else str(w.message) for w in caught}:
        warnings.warn(message, stacklevel=2)
    return page


def is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in (".html", ".htm") or file.read(15) == b"<!DOCTYPE html>"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns, which are never wrapped or cut."""
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(sizes[0]), *map(str.rjust, rest, sizes[1:])])
        for first, *rest in rows
    )


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI)
    return base64.b64encode(buffer.getvalue()).decode("ascii")
