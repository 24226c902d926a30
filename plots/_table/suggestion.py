"""The report of `tngp suggest`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...data._table.labels import label
from ...inference._tables.suggest.suggest import Suggestion
from .._report import Section, render
from .._style import COLOURS, LIMIT, amount, grid, short


def suggestion_page(found: Suggestion, target: str, source: str) -> str:
    def cell(value: object) -> str:
        if pd.isna(value):  # pyright: ignore
            return ""
        return amount(value, 4) if isinstance(value, float) else short(label(value))

    rows = [
        [short(str(name)) for name in found.picks],
        *(list(map(cell, row)) for row in found.picks.itertuples(False)),
    ]
    sections = [Section("The next runs", table=rows)]
    if found.results.measured.any():
        text = "Each result, in the order of the table."
        sections.append(Section("Progress so far", text, [_progress(found, target)]))
    if found.others is not None:
        text = "Grey points are other rows of the space. A pick is promising, uncertain, or both."
        sections.append(Section("The picks among the predictions", text, [_picks(found, target)]))
    return render(f"The next experiments for {target}, from {source}", found.notes, sections)


def _progress(found: Suggestion, target: str) -> Figure:
    figure, ((panel,),) = grid(1, 1, (6.4, 3.2))
    y = found.results.y
    runs = np.arange(1, len(y) + 1)
    panel.plot(runs, y, "o", color=COLOURS[0], ms=4, label="result")
    if found.goal != "explore":
        best = (np.fmax if found.goal == "maximize" else np.fmin).accumulate(y)
        panel.step(runs, best, where="post", color=COLOURS[1], label="best so far")
    panel.set_xlabel("run")
    panel.set_ylabel(short(target), parse_math=False)
    panel.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure


def _picks(found: Suggestion, target: str) -> Figure:
    assert found.others is not None
    figure, ((panel,),) = grid(1, 1, (6.4, 3.6))
    panel.plot(*found.others, ".", color=LIMIT, alpha=0.3, mew=0, label="other rows")
    panel.plot(found.picks["mean"], found.picks["std"], "o", color=COLOURS[1], label="picks")
    panel.set_xlabel(f"expected {short(target)}", parse_math=False)
    panel.set_ylabel("its standard deviation")
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure
