"""`explain`: which columns matter, how, and for which rows."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.special

from ....data._table.columns import listing
from ....models._checks import as_fraction
from ..._posterior.base import Posterior
from ..._runtime.tasks import run_tasks, serial_blas
from ..posterior import TablePosterior
from ..preparation.encoding import ColumnChoice, used_columns
from .contrast import Contrast, contrasts, find_column, read_values
from .effects import Effect, all_effects
from .fits import ExplainedFit, as_explained_fit
from .groups import find_groups
from .indices import marginal, sobol
from .networks import Marginal

_MAX_ROWS = 5000
"""The rows that show which columns move together, and where each one's values lie."""


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """The result of `explain`. Each share `NAME` comes with `NAME_lower` and `NAME_upper`.

    Attributes:
        scale: What is explained, such as `"log of price"`.
        importance: One row a column, most important first. `first_order` is the share of the
            variance that it explains alone, and `total` includes its interactions; both treat the
            columns as independent. `near_data` is its effect's share on the training rows.
        interactions: One row a pair, `first` and `second`, with the `share` that only the two
            together explain. The strongest comes first.
        effects: Each used column's `Effect`, in the order of `importance`.
        groups: One row for each set of `columns` that move together, with their joint `near_data`.
        columns: The order of the Shapley values.
        classes: The order of any last axis.
    """

    scale: str
    importance: pd.DataFrame
    interactions: pd.DataFrame
    effects: dict[str, Effect] = dataclasses.field(repr=False)
    groups: pd.DataFrame
    columns: tuple[str, ...]
    classes: tuple[str, ...] | None
    fitted: ExplainedFit = dataclasses.field(repr=False)
    _marginals: list[Marginal] = dataclasses.field(repr=False)
    _posterior: Posterior = dataclasses.field(repr=False)
    _tail: float = dataclasses.field(repr=False)
    _known: dict = dataclasses.field(default_factory=dict, repr=False)

    @property
    def baseline(self) -> Any:
        """The posterior mean's average over independent columns. Each class has its own."""
        if "baseline" not in self._known:
            self.shapley_encoded(self.fitted.x[:0])
        return self._known["baseline"]

    def shapley(self, x: Any) -> np.ndarray:
        """Exact Shapley values, `(rows, columns)`. With `baseline`, a row's add up to its mean."""
        return self.shapley_encoded(self.fitted.read(x))

    def shapley_encoded(self, x: np.ndarray) -> np.ndarray:
        fitted = self.fitted
        baseline = 0.0
        values = 0.0
        with serial_blas():
            for network in fitted.means():
                parts = run_tasks(
                    lambda rows, n=network: n.shapley(self._marginals, rows),
                    np.array_split(x, 1 + (len(x) > 8)),
                )
                baseline = baseline + parts[0][0]
                values = values + np.concatenate([p[1] for p in parts], -1)
        latent = fitted.explained
        used = [bool(column.sites) for column in fitted.columns]
        found = np.zeros((len(x), len(used), len(np.atleast_1d(baseline))))
        found[:, used] = np.transpose(values) * np.mean(latent(1.0) - latent(0.0))
        baseline = np.ravel(latent(np.reshape(baseline, (-1, 1))))
        self._known["baseline"] = baseline if fitted.has_several else float(baseline[0])
        return found if fitted.has_several else found[..., 0]

    def contrast(self, column: Any, first: Any, second: Any) -> Contrast:
        """The difference in the expected target that the `first` value makes against the `second`.

        It has a `mean`, `std`, `lower`, `upper` and `chance_positive`. It is averaged over the
        training rows and over new groups. Unless the column was assigned at random, it is an
        association.
        """
        found = find_column(self.fitted.columns, column)
        return self.contrasts(found, read_values(found, [first, second]))[0]

    def contrasts(self, column: ColumnChoice, values: np.ndarray) -> list[Contrast]:
        if not isinstance(self._posterior, TablePosterior):
            raise ValueError("A contrast needs the posterior of an estimator or of `tngp fit`.")
        return contrasts(self._posterior, column, values, self._tail)

    def ranking(self) -> pd.DataFrame:
        """What matters most: the `columns` and their `share`, with its band.

        If any columns move together, each such set is one row, and the shares are `near_data`.
        Otherwise they are the total indices.
        """
        name = "near_data" if len(self.groups) else "total"
        alone = self.importance.loc[
            [n for n in self.effects if not any(n in g for g in self.groups["columns"])]
        ]
        both = pd.concat(
            [
                alone.assign(columns=[(n,) for n in alone.index]),
                *([self.groups] if len(self.groups) else []),
            ]
        )
        shares = {f"share{end}": both[name + end].tolist() for end in ("", "_lower", "_upper")}
        return _sorted({"columns": both["columns"].tolist()} | shares, "share")

    @property
    def real_interactions(self) -> pd.DataFrame:
        """Without the pairs that move together, whose share comes from rows that cannot occur."""
        pairs = zip(self.interactions["first"], self.interactions["second"], strict=True)
        together = [any({*pair} <= {*g} for g in self.groups["columns"]) for pair in pairs]
        return self.interactions.loc[~np.array(together, bool)]

    @property
    def typical_name(self) -> str:
        """What an effect's `typical` holds."""
        classes = self.fitted.classes
        target = self.fitted.target
        if classes and self.fitted.likelihood.base_names:
            return f"mean place of {target}, from 0 for {classes[0]}"
        return (
            ("probability" if self.classes else f"probability of {classes[1]}")
            if classes
            else target
        )

    @property
    def notes(self) -> list[str]:
        """What to keep in mind, in words."""
        together = [
            f"{listing(columns, 8)} move together, so the rows can barely tell their effects apart."
            for columns in self.groups["columns"]
        ]
        return [*self.fitted.notes, *together]

    def summary(self) -> dict[str, Any]:
        """The figures as plain data, in the form of `tngp explain --json`."""

        def plain(effect: Effect) -> dict[str, Any]:
            values = effect.values.astype(str) if effect.values.dtype.kind == "M" else effect.values
            curves = {name: getattr(effect, name).tolist() for name in ("mean", "lower", "upper")}
            listed = np.where(pd.isna(effect.values), None, values.astype(object)).tolist()  # pyright: ignore
            cycles = (
                {"cycles": {n: plain(own) for n, own in effect.cycles.items()}}
                if effect.cycles
                else {}
            )
            return {"method": effect.method, "values": listed, **curves, **cycles}

        return {
            "scale": self.scale,
            "classes": self.classes,
            "importance": self.importance.reset_index().to_dict("records"),
            "interactions": self.interactions.to_dict("records"),
            "groups": self.groups.to_dict("records"),
            "effects": {name: plain(effect) for name, effect in self.effects.items()},
            "notes": self.notes,
        }


def explain(posterior: Posterior, *, level: float = 0.9, background: Any = None) -> Explanation:
    """Explain a fit's latent function from its cores, with posterior bands.

    Args:
        posterior: From an estimator or `tngp fit`, or draws of an open `PureMPS` that has one site
            for each column.
        level: The chance that a band holds.
        background: Rows whose columns give the distributions to average over. By default they
            are the training rows, and the bands then allow for their being a sample.
    """
    tail = (1 - as_fraction(level, "level")) / 2
    with jax.enable_x64(True), serial_blas():
        fitted = as_explained_fit(posterior)
        x = fitted.x if background is None else fitted.read(background)
        used = used_columns(fitted.columns)
        marginals = [marginal(values) for values in x.T]
        num_rows = len(x) if background is None else None
        shares = sobol(fitted.draws, marginals, num_rows)
        places = np.random.default_rng(0).permutation(len(x))[:_MAX_ROWS]
        x = x[places]
        rows = fitted.rows.select(places) if fitted.rows and background is None else None
        groups = find_groups(x, used)
        effects, near_data = all_effects(fitted, marginals, x, groups, tail, num_rows, rows)

    def banded(name: str, figures: np.ndarray) -> dict[str, np.ndarray]:
        mean = figures[0]
        reach = -scipy.special.ndtri(tail) * figures[1]
        ends = (mean - reach).clip(0), (mean + reach).clip(0, np.maximum(mean, 1))
        return {name: mean, f"{name}_lower": ends[0], f"{name}_upper": ends[1]}

    names = [column.name for column in used]
    own, joint = np.split(near_data, [len(used)], 1)
    figures = (
        banded("first_order", shares.first_order)
        | banded("total", shares.total)
        | banded("near_data", own)
    )
    importance = pd.DataFrame(figures, pd.Index(names, name="column"))
    rank = (own if groups else shares.total)[0].copy()
    for group, share in zip(groups, joint[0], strict=True):
        rank[group] = share
    order = [names[k] for k in np.lexsort((-own[0], -rank))]
    every = tuple(column.name for column in fitted.columns)
    importance = importance.reindex(
        pd.Index([*order, *(n for n in every if n not in names)], name="column"), fill_value=0.0
    )
    pairs = {
        end: [names[pair[i]] for pair in shares.pairs] for i, end in enumerate(("first", "second"))
    }
    together = {"columns": [tuple(n for n in order if names.index(n) in group) for group in groups]}
    return Explanation(
        _scale(fitted),
        importance,
        _sorted(pairs | banded("share", shares.interactions), "share"),
        {name: effects[names.index(name)] for name in order},
        _sorted(together | banded("near_data", joint), "near_data"),
        every,
        fitted.classes if fitted.has_several else None,
        fitted,
        marginals,
        posterior,
        tail,
    )


def _sorted(columns: dict[str, Any], by: str) -> pd.DataFrame:
    return pd.DataFrame(columns).sort_values(by, ascending=False, ignore_index=True)


def _scale(fitted: ExplainedFit) -> str:
    classes = None if fitted.has_several or fitted.likelihood.base_names else fitted.classes
    needs_class = classes and classes[1].casefold() != fitted.target.casefold()
    return fitted.likelihood.scale_name.format(
        f"{fitted.target} being {classes[1]}" if classes and needs_class else fitted.target
    )
