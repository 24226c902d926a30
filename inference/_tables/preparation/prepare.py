"""The estimators' settings, and a table that is checked and encoded but not yet fitted."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....data._table.columns import row_listing
from ....data._table.reader import MAX_COLUMNS
from ....models import Hurdle
from ....models._checks import as_choice, as_count, as_scale
from ....models._likelihoods.forms import Rows
from ....models._likelihoods.recorded import Record
from ..._gp.ep import Observed
from ..._posterior.findings import Finding
from ..._runtime.memory import MAX_FIT_ROWS, MAX_POINTWISE, require_memory
from ..budget import Budget
from ..kernel.axes import Axes
from ..kernel.prior import KernelPrior
from .copies import merge_copies
from .counter import leave_out_counter
from .encoding import ColumnChoice, case_notes, encode, site_owners, used_columns
from .frames import as_frame
from .groups import are_new, coarsest_group, describe_with_groups, group_sites
from .notes import RowNote
from .order import canonical_order
from .target import (
    LIKELIHOODS,
    candidates,
    classes_of,
    in_order,
    read_target,
    refuse_negative_times,
    unmasked,
)
from .weights import as_weights, fitted_weights

_MAX_MINUTES, _NOISE_RANGE = 1e6, (1e-100, 1e100)
_LOG_ODDS = 5.0
"""The prior's usual size of log odds: a chance of 1 in 150. A numeric target is standardised."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The overrides of the estimators. None leaves a choice to the data."""

    bond_dim: int | float | None = None
    num_features: Any = None
    lengthscale: Any = None
    noise_std: float | None = None
    warp: bool = True
    num_chains: int = 4
    num_warmup: int | None = None
    num_samples: int | None = None
    likelihood: str = "auto"
    minutes: float | None = None
    class_weight: Any = None
    ordered: Any = None
    group_columns: Any = None
    is_lean: bool = False
    """For experiments: the likeliest kernel under plain noise, with all rows kept."""

    def check(self) -> None:
        if self.bond_dim == math.inf and self.num_features is not None:
            raise ValueError("num_features needs a finite chain, but bond_dim is infinite.")
        if self.bond_dim not in (None, math.inf):
            as_count(self.bond_dim, "bond_dim")
        steps = as_count(self.num_chains, "num_chains")
        for name, minimum in (("num_warmup", 0), ("num_samples", 1)):
            value = getattr(self, name)
            if steps * (1 if value is None else as_count(value, name, minimum)) > MAX_POINTWISE:
                raise ValueError(
                    f"num_chains times {name} may be at most {MAX_POINTWISE:,}, but got "
                    f"{steps:,} times {value or 1:,}."
                )
        for name, (least, most) in (("noise_std", _NOISE_RANGE), ("minutes", (0, _MAX_MINUTES))):
            value = getattr(self, name)
            if value is not None and not least <= as_scale(value, name) <= most:
                raise ValueError(
                    f"{name} must lie between {least:g} and {most:g}, but got {value:g}."
                )
        if not isinstance(self.warp, bool | np.bool_):
            raise ValueError(f"warp must be True or False, but got {self.warp!r}.")
        as_choice(self.likelihood, "likelihood", LIKELIHOODS)
        if self.noise_std and self.likelihood not in ("auto", "normal"):
            raise ValueError(f"A given noise is normal, so it does not go with {self.likelihood}.")

    @property
    def is_finite(self) -> bool:
        """Whether a finite chain is asked for, in place of its limit."""
        return self.bond_dim not in (None, math.inf) or self.num_features is not None


def require_size(x: Any) -> None:
    """Refuse too large a table, before it is copied."""
    shape = getattr(x, "shape", None) or (len(x) if hasattr(x, "__len__") else 0,)
    limits = zip(shape, (MAX_FIT_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=False)
    for count, limit, what in limits:
        if count > limit:
            raise ValueError(f"A fit takes at most {limit:,} {what}, but got {count:,}.")


class Domain(NamedTuple):
    """Where a model will be asked, if its training rows do not show that."""

    columns: tuple[ColumnChoice, ...]
    x: np.ndarray
    """Typical rows, encoded."""


class Prepared(NamedTuple):
    """A checked table, before any tuning."""

    settings: Settings
    columns: tuple[ColumnChoice, ...]
    named: bool
    classes: tuple[str, ...] | None
    findings: tuple[Finding, ...]
    rows: Rows
    """In their `canonical_order`."""
    places: np.ndarray
    """Each row's place in the table."""
    labels: np.ndarray
    """Each row's name, for the notes."""
    shifts: np.ndarray | float
    """What the classes' weights add to their log odds."""
    prior: KernelPrior
    budget: Budget
    num_rows: int | None = None
    """Of a table in shards, whose sample these rows are."""
    aside: tuple[tuple[int, Any], ...] = ()
    """The place and the name of each gross error that was taken out."""
    target: str = "y"
    """The target's name."""
    skipped: tuple[Any, ...] = ()
    """The names of the rows without a target."""
    repeats: bool = False
    """Whether the weights count repeats."""

    def candidates(self) -> list[Observed]:
        """The rows under each likelihood that could describe them. The one to beat is first."""
        return candidates(self.rows, self.classes, self.prior.axes, self.settings)

    def without(self, outliers: np.ndarray) -> Self:
        """With these rows set aside."""
        kept = np.delete(np.arange(len(self.places)), outliers)
        named = zip(self.places[outliers], self.labels[outliers].tolist(), strict=True)
        return self._replace(
            rows=self.rows.select(kept),
            places=self.places[kept],
            labels=self.labels[kept],
            aside=tuple(sorted([*self.aside, *named])),
        )

    @property
    def notes(self) -> tuple[str, ...]:
        return (*(finding.words for finding in self.findings), *self.row_notes)

    @property
    def row_notes(self) -> tuple[str, ...]:
        """The notes that name rows."""
        aside = [label for _, label in self.aside]
        named = {RowNote.NO_TARGET: self.skipped, RowNote.GROSS_ERRORS: aside}
        return tuple(kind(rows=row_listing(rows)).words for kind, rows in named.items() if rows)

    def per_site(self, name: str, convert: Callable) -> list:
        """Each site's entry of a setting."""
        return _per_site(getattr(self.settings, name), name, self.columns, convert)


def prepare(
    x: Any,
    y: Any,
    settings: Settings,
    weights: Any = None,
    exposure: Any = None,
    censored: Any = None,
    entry: Any = None,
    domain: Domain | None = None,
    num_rows: int | None = None,
) -> Prepared:
    """Check and encode the table, and refuse what cannot be fitted before that work.

    Args:
        num_rows: Of a table in shards, if these rows are its sample.
    """
    settings.check()
    require_size(x)
    frame, named = as_frame(x)
    target = read_target(y, len(frame), settings.likelihood)
    notes = case_notes("the target", pd.Series(np.ravel(unmasked(y)))) if target.classes else []
    y, classes = target if settings.ordered is None else in_order(target, settings.ordered)
    weights = as_weights(weights, len(frame))
    record = Record.checked(y, exposure, censored, entry)
    if settings.likelihood == "auto":
        refuse_negative_times(y, record.censored)
    if classes and settings.noise_std:
        raise ValueError("A given noise needs a numeric target, but this one holds classes.")
    usable = ~np.isnan(y) & (weights > 0) & record.informative(len(y))
    skipped = tuple(frame.index[np.isnan(y)].tolist())
    if usable.sum() < 2:
        raise ValueError(
            f"A fit needs at least 2 rows with a target and a weight, but got {usable.sum()} "
            "sample(s)."
        )
    if not usable.all():
        frame = frame.loc[usable]
        y = y[usable]
        weights = weights[usable]
        record = record.select(usable)
    if record.censored is not None and record.censored.all():
        raise ValueError("Every row is censored. A fit needs some whose target was observed.")
    columns, column_notes = (
        (domain.columns, []) if domain else _describe(frame, y, settings, num_rows)
    )
    if not used_columns(columns):
        raise ValueError(
            "At least one input column must vary, but all are constant or identifiers."
        )
    x = encode(frame, columns)
    x[are_new(x, columns)] = np.nan  # A training row without a group is of an unknown one.
    labels = classes_of(Rows(x, y, weights, *record), classes, settings)
    are_events = bool(labels) or settings.likelihood == "counts" or record.censored is not None
    with_record = np.column_stack([x, *(values for values in record if values is not None)])
    kept, merged, repeats = merge_copies(with_record, y, weights)
    if len(kept) < len(y):
        notes.append(RowNote.COPIES(count=len(y) - len(kept)))
    repeats &= are_events
    if repeats and weights.max() > 1:
        notes.append(RowNote.WHOLE_WEIGHTS(total=weights.sum()))
    merged, shifts = fitted_weights(y[kept], merged, labels, repeats, settings)
    sites = site_owners(columns)
    categorical = np.array([column.categories is not None for column in sites])
    has_names = np.r_[categorical, np.zeros(with_record.shape[1] - len(sites), bool)]
    table = np.c_[with_record[kept], merged, y[kept]]
    order = canonical_order(table, np.r_[has_names, False, bool(labels)])
    rows = Rows(x[kept[order]], y[kept[order]], merged[order], *record.select(kept[order]))
    typical = np.r_[domain.x, rows.x] if domain else rows.x
    axes = Axes.of(typical, categorical)
    first = candidates(rows, classes, axes, settings)[0]
    record.require_fitting(first.likelihood)
    parts = np.array([part for column in columns for part in column.sites])
    num_usual = np.sum(rows.y == 0) * isinstance(first.likelihood, Hurdle)
    num_usual = np.bincount(rows.y.astype(int)).max() if labels else num_usual
    prior = KernelPrior.of(
        axes,
        typical,
        _per_site(settings.lengthscale, "lengthscale", columns, as_scale),
        warp=bool(settings.warp),
        trends=parts == "value",
        # Rows of the commonest class say little, and so do a hurdle's zeros.
        num_informative=len(kept) - num_usual,
        scale=_LOG_ODDS if labels else 1.0,
        groups=group_sites(columns),
    )
    sizes = (len(kept), len(sites), math.prod(first.likelihood.latent_shape))
    group = coarsest_group(columns)
    budget = Budget.of(*sizes, settings.minutes, group and len(group.categories or ()))
    require_memory(
        budget.floats(*sizes), f"This fit of {sizes[0]:,} rows", "Use fewer rows or columns."
    )
    return Prepared(
        settings=settings,
        columns=columns,
        named=named,
        classes=classes,
        findings=(*notes, *column_notes),
        rows=rows,
        places=kept[order],
        labels=frame.index.to_numpy()[kept[order]],
        shifts=shifts,
        prior=prior,
        budget=budget,
        num_rows=num_rows,
        skipped=skipped,
        repeats=repeats,
    )


def _describe(
    frame: pd.DataFrame, y: np.ndarray, settings: Settings, num_rows: int | None
) -> tuple[tuple[ColumnChoice, ...], list[Finding]]:
    needs_chain = settings.is_finite or num_rows is not None
    columns, notes = describe_with_groups(frame, settings.group_columns, needs_chain)
    columns, more = leave_out_counter(frame, columns, y, num_rows or len(y))
    return columns, more + notes


def _per_site(value: Any, name: str, columns: Sequence[ColumnChoice], convert: Callable) -> list:
    """Each site's entry, from one value, one for each column, or a mapping from names."""
    names = [column.name for column in columns]
    if isinstance(value, Mapping):
        value = {str(key): entry for key, entry in value.items()}
        if unknown := [key for key in value if key not in names]:
            raise ValueError(f"{name} names the column {unknown[0]!r}, which x does not have.")
        values = [value.get(column) for column in names]
    else:
        values = [value] * len(names) if np.ndim(value) == 0 else list(value)
    if len(values) != len(names):
        raise ValueError(f"{name} has {len(values)} entries, but x has {len(names)} columns.")
    values = [None if entry is None else convert(entry, name) for entry in values]
    return [values[names.index(column.name)] for column in site_owners(columns)]
