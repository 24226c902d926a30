"""Self-contained HTML reports, whose template escapes all text, and tables for the terminal."""

import base64
import functools
import io
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..data._destination import Output, Place, holds_early

_DPI, _PIXELS_PER_INCH = 140, 86
_MARK = b'<meta name="generator" content="tngp">'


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
    if all(_has_letters(figure) for section in sections for figure in section.figures):
        return template.render(title=title, findings=findings, sections=sections)
    lacking = "The figures' font lacks some letters of the names, which show as boxes."
    warnings.warn(lacking, stacklevel=2)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # One for each letter.
        return template.render(title=title, findings=findings, sections=sections)


def _has_letters(figure: Figure) -> bool:
    """Whether the default font has all that the figure's texts need."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    letters = {letter for text in figure.findobj(Text) for letter in text.get_text()}
    return all(font.get_char_index(ord(letter)) for letter in letters - {"\n"})


def page_output(place: Place) -> Output:
    return Output(place, "a report", functools.partial(holds_early, _MARK))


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
