"""Figures of an explanation. A table's text is never read as mathematics."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.dates
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...inference import Explanation
from ...inference._tables.explain.effects import Effect
from .._style import COLOURS, LIMIT, amount, grid, short

MAX_BARS, MAX_PANELS = 20, 12
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MAX_CATEGORIES = 12
"""An effect shows the commonest."""


def plot_importance(explanation: Explanation) -> Figure:
    """The shares of the 20 most important columns, with their bands.

    Where columns move together it shows each set's share on the training rows, and otherwise the
    first-order and total Sobol indices.
    """
    if len(explanation.groups):
        ranked = explanation.ranking()[:MAX_BARS]
        labels = [joined(columns) for columns in ranked["columns"]]
        return _bars(labels, ranked, {"share": "on rows like the training rows"}, explanation.scale)
    ranked = explanation.importance[:MAX_BARS]
    names = {"total": "with its interactions", "first_order": "alone"}
    return _bars([short(str(name)) for name in ranked.index], ranked, names, explanation.scale)


def plot_interactions(explanation: Explanation) -> Figure:
    """The ten strongest pairs' shares, with their bands."""
    if not len(pairs := explanation.real_interactions[:10]):
        raise ValueError("This fit has no two columns that vary apart, so no interactions.")
    labels = [
        f"{short(a, 18)} and {short(b, 18)}"
        for a, b in zip(pairs["first"], pairs["second"], strict=True)
    ]
    return _bars(labels, pairs, {"share": "only the two together"}, explanation.scale)


def joined(columns: Sequence[str], length: int = 34) -> str:
    """The names of a set of columns, as many as fit."""
    count = max(1, int(np.searchsorted(np.cumsum([len(name) + 2 for name in columns]), length - 4)))
    rest = len(columns) - count
    return short(", ".join(columns[:count]), length) + (f" +{rest}" if rest > 0 else "")


def _bars(labels: Sequence[str], shares: Any, names: dict[str, str], scale: str) -> Figure:
    figure, ((panel,),) = grid(1, 1, (6.4, 1.1 + 0.16 * len(labels) * (1 + len(names))))
    height = 0.8 / len(names)
    for place, (name, label) in enumerate(names.items()):
        mean, lower, upper = (
            100 * shares[name + end].to_numpy() for end in ("", "_lower", "_upper")
        )
        y = np.arange(len(labels)) + (place - (len(names) - 1) / 2) * height
        style = {"color": COLOURS[0], "alpha": 1 - 0.55 * place, "ecolor": LIMIT, "label": label}
        panel.barh(y, mean, height, xerr=[mean - lower, upper - mean], **style)
    panel.set_yticks(range(len(labels)), labels, parse_math=False)
    panel.set_xlabel(f"share of the variation in {short(scale, 44)}, %", parse_math=False)
    panel.set(ylim=(len(labels) - 0.4, -0.6), xlim=(0, None))
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure


def plot_effects(explanation: Explanation, columns: Sequence[str] | None = None) -> Figure:
    """Each column's effect in the target's units, on its own scale, over the rows' distribution.

    Each point is a row, as the curve plus what the fit leaves of it. Classes and counts are
    binned, and a triangle points to a censored row's truth.

    Args:
        columns: By default the 12 most important.
    """
    names = list(explanation.effects)[:MAX_PANELS] if columns is None else list(columns)
    if not names or not set(names) <= set(explanation.effects):
        raise ValueError(f"columns must be among {list(explanation.effects)}, but got {names}.")
    panels = [pair for name in names for pair in named_effects(name, explanation.effects[name])]
    across = min(len(panels), 3)
    figure, axes = grid(math.ceil(len(panels) / across), across, (3.9, 3.0))
    for panel, (name, effect) in zip(axes.flat, panels, strict=False):
        (_categories if effect.values.dtype == object else _curve)(
            panel, effect, _unit(explanation)
        )
        method = f" ({effect.method} effect)" if effect.method != "average" else ""
        panel.set_title(short(name, 40) + method, parse_math=False, size=11, weight="bold")
    for panel in axes.flat[len(panels) :]:
        panel.set_visible(False)
    if classes := explanation.classes:
        labels = [short(label, 12).replace("$", r"\$") for label in classes[:10]]
        figure.legend(
            [Line2D([], [], color=colour) for colour, _ in _functions(panels[0][1])][:10],
            labels,
            frameon=False,
            loc="outside upper center",
            ncols=min(len(labels), across + 2),
            fontsize=9,
        )
    return figure


def _unit(explanation: Explanation) -> str:
    """The mean on another scale is no mean in the target's units."""
    name = short(explanation.typical_name)
    transform = getattr(explanation.fitted.likelihood, "transform", None)
    return f"{name}\n(averaged on its {transform.name})" if transform and transform.name else name


def named_effects(name: str, effect: Effect) -> list[tuple[str, Effect]]:
    """A column's effect, or those of a date's trend and cycles."""
    if not effect.cycles:
        return [(name, effect)]
    found = [(f"{short(name, 14)}: trend", effect)]
    for cycle, own in reversed(effect.cycles.items()):
        if cycle == "weekday":
            own = own._replace(values=np.array(_WEEKDAYS, object)[own.values.astype(int)])
        found.append((f"{short(name, 14)}: {'day of year' if cycle == 'season' else cycle}", own))
    return found


def value_text(value: Any) -> str:
    if pd.isna(value):
        return "(missing)"
    if isinstance(value, float):  # It may be a year.
        return amount(value, 4).replace(",", "" if abs(value) < 1e4 else ",")
    return str(value).removesuffix("T00:00:00")


def _functions(effect: Effect) -> Any:
    """Each function's colour, mean, lower and upper."""
    curves = np.moveaxis(effect.typical.reshape(3, len(effect.values), -1), -1, 0)
    colours = COLOURS if len(curves) <= len(COLOURS) else [f"C{i}" for i in range(len(curves))]
    return zip(colours, curves, strict=False)


def _curve(panel: Any, effect: Effect, unit: str) -> None:
    """Values that stand apart are drawn at its right edge, under their names."""
    count = len(effect.values) - effect.num_apart
    edge = {"transform": panel.get_yaxis_transform()}
    for place in range(count, len(effect.values)):
        x = 0.92 - 0.17 * (len(effect.values) - 1 - place)
        for colour, curves in _functions(effect):
            panel.plot([x, x], curves[1:, place], color=colour, alpha=0.35, lw=5, **edge)
            panel.plot(x, curves[0, place], "o", color=colour, ms=4, **edge)
        name = f"{value_text(effect.values[place]).strip('()')}\n{effect.shares[place]:.0%}"
        panel.text(x, 0.02, name, transform=panel.transAxes, ha="center", size=8)
    if count:
        on_curve = {"typical": effect.typical[:, :count], "shares": effect.shares[:count]}
        _line(panel, effect._replace(values=effect.values[:count], **on_curve), unit)
    if count and effect.num_apart:
        left, right = panel.get_xlim()
        ticks = panel.get_xticks()
        labels = [tick.get_text() for tick in panel.get_xticklabels()]
        shown = (left <= ticks) & (ticks <= right)
        panel.set_xticks(ticks[shown], np.array(labels)[shown])
        panel.set_xlim(left, left + (right - left) / (1 - 0.17 * effect.num_apart))


def _line(panel: Any, effect: Effect, unit: str) -> None:
    is_date = effect.values.dtype.kind == "M"
    x = matplotlib.dates.date2num(effect.values) if is_date else effect.values
    for colour, (mean, lower, upper) in _functions(effect):
        panel.fill_between(x, lower, upper, color=colour, alpha=0.25, lw=0)
        panel.plot(x, mean, color=colour, marker="o" if len(x) < 8 else None, ms=4)
    if points := effect.residuals:
        places = matplotlib.dates.date2num(points.values) if is_date else points.values
        _points(panel, effect, lambda heights: (places, heights), "v.^")
    middles = np.r_[x[0], x[:-1] + np.diff(x) / 2, x[-1]]
    edges = np.linspace(x[0], x[-1], 25)
    heights = np.diff(np.interp(edges, middles, np.r_[0, effect.shares.cumsum()]))
    place = {"transform": panel.get_xaxis_transform(), "color": LIMIT, "alpha": 0.2, "lw": 0}
    if len(x) > 12:
        panel.fill_between(edges, np.r_[heights, 0] / heights.max() / 7, step="post", **place)
    else:
        panel.vlines(x, 0, effect.shares / effect.shares.max() / 7, **place | {"lw": 7})
    low, high = panel.get_ylim()
    panel.set_ylim(low - (high - low) / 7, high)
    panel.set_ylabel(unit, parse_math=False)
    if is_date:
        panel.xaxis.set_major_locator(
            ticks := matplotlib.dates.AutoDateLocator(minticks=2, maxticks=5)
        )
        panel.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(ticks))
    else:
        panel.locator_params(axis="x", nbins=5)


def _points(panel: Any, effect: Effect, locate: Callable, markers: str) -> None:
    """The `markers` are for rows whose truth is lower, as it is recorded, and higher."""
    points: Any = effect.residuals
    alpha = 0.8 if points.are_means else np.clip(4 / max(len(points.values), 1) ** 0.5, 0.2, 0.6)
    for (colour, _), heights in zip(_functions(effect), points.heights, strict=False):
        style = {"color": colour if len(points.heights) > 1 else LIMIT, "alpha": alpha, "zorder": 0}
        for side, marker in enumerate(markers, -1):
            own = locate(np.where(points.censored == side, heights, np.nan))
            shape = "x" if points.are_means else marker
            panel.plot(
                *own, shape, ms=7 if shape == "." else 4, mew=1.0 * points.are_means, **style
            )


def _categories(panel: Any, effect: Effect, unit: str) -> None:
    shown = np.argsort(-effect.shares, stable=True)[:_MAX_CATEGORIES]
    is_week = {*effect.values} <= {*_WEEKDAYS}
    shown = (
        np.sort(shown)[::-1]
        if is_week
        else shown[effect.typical[0].reshape(len(effect.values), -1)[shown, 0].argsort()]
    )
    functions = list(_functions(effect))
    for place, (colour, curves) in enumerate(functions):
        mean, lower, upper = curves[:, shown]
        y = np.arange(len(shown)) + 0.5 * ((place + 0.5) / len(functions) - 0.5)
        panel.hlines(y, lower, upper, color=colour, alpha=0.35, lw=5)
        panel.plot(mean, y, "o", color=colour, ms=4)
    if points := effect.residuals:
        lines = pd.Series(np.arange(len(shown)), effect.values[shown]).groupby(level=0).first()
        places = lines.reindex(points.values).to_numpy()
        if not points.are_means:
            places = places + np.random.default_rng(0).uniform(-0.25, 0.25, len(places))
        _points(panel, effect, lambda heights: (heights, places), "<.>")
    labels = [f"{short(str(effect.values[i]), 16)} ({effect.shares[i]:.0%})" for i in shown]
    panel.set_yticks(range(len(shown)), labels, parse_math=False, size=9)
    panel.set_ylim(-0.6, len(shown) - 0.4)
    note = f"\nthe {len(shown)} commonest categories" if len(shown) < len(effect.values) else ""
    panel.set_xlabel(unit + note, parse_math=False)
    panel.locator_params(axis="x", nbins=3)
