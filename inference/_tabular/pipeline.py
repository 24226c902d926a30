"""From a table to a posterior: the choices that an applied user should not have to make."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy.special

from ...data._scaling import Scaling
from ...data._table.reader import MAX_COLUMNS
from ...models._checks import as_count, as_scale, as_targets
from ...models._networks.pure import PureMPS
from .._runtime.memory import MAX_FIT_ROWS
from .._runtime.tasks import progress_bar, serial_blas
from .._samplers.fit import Plan
from .._samplers.gibbs.method import Gibbs
from .._samplers.runner import Execution, Problem, Schedule
from . import pilot, tuning
from .column_kernel import Hyperparameters, InducingPoints
from .encoding import ColumnChoice, drop_constants, encode, find_categories, used_columns
from .posterior import TablePosterior

_BONDS = (4, 5, 6, 8, 10, 12, 16)
"""The candidates, each of which about doubles the time of the last."""
_USUAL_BOND = 8
_MIN_ROWS_TO_CHOOSE = 5000
"""With fewer rows, a held-out fifth cannot tell bonds apart."""
_LARGEST_CORE = 1600
"""A larger one takes over a tenth of a second to draw."""
_WORK = 2e11
"""The multiplications, or their like in time, that one chain gets: some 10 s of one core."""
_MIN_SWEEPS, _MAX_SWEEPS = 100, 1000
"""Fewer could not reach the verdict's ESS, and more would only keep a small table waiting."""
_MAX_KEPT = 250
"""Of each chain's draws. Predicting takes time in proportion."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The overrides of `MPSRegressor`. None leaves a choice to the data."""

    bond_dim: int | None = None
    num_features: Any = None
    lengthscale: Any = None
    noise_std: float | None = None
    warp: bool = True
    num_chains: int = 4
    num_warmup: int | None = None
    num_samples: int | None = None

    def check(self) -> None:
        for name, minimum in (("bond_dim", 1), ("num_warmup", 0), ("num_samples", 1)):
            if getattr(self, name) is not None:
                as_count(getattr(self, name), name, minimum)
        as_count(self.num_chains, "num_chains")
        if self.noise_std is not None:
            as_scale(self.noise_std, "noise_std")
        if not isinstance(self.warp, bool | np.bool_):
            raise ValueError(f"warp must be True or False, but got {self.warp!r}.")


def require_size(x: Any) -> None:
    """Refuse too large a table, before it is copied."""
    shape = getattr(x, "shape", None) or (len(x) if hasattr(x, "__len__") else 0,)
    limits = zip(shape, (MAX_FIT_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=False)
    for count, limit, what in limits:
        if count > limit:
            raise ValueError(f"A fit takes at most {limit:,} {what}, but got {count:,}.")


class Design(NamedTuple):
    """A table as the chain reads it, and the model for its target less the mean."""

    model: PureMPS
    x: np.ndarray
    """`(rows, sites)`."""
    y: np.ndarray
    shift: float
    scale: float
    columns: tuple[ColumnChoice, ...]
    named: bool
    kernel: tuning.ProductKernel

    @property
    def problem(self) -> Problem:
        return Problem(self.model, self.x, self.y - self.shift)


def fit_table(
    x: Any,
    y: Any,
    settings: Settings,
    *,
    seed: int = 0,
    progress: bool = False,
    executor: Executor | None = None,
    target: str = "y",
    effort: float = 1.0,
) -> TablePosterior:
    """Run the pipeline that docs/regression.md describes. `effort` scales the default sweeps."""
    execution = Execution(seed, progress, executor)
    design = tune(draft(x, y, settings), settings, execution)
    plan = _plan(design.model, design.x, settings, effort)
    fitted: Any = plan.run(design.problem, execution)
    parts = zip(design.kernel.columns, design.model.feature_map.values, strict=True)
    return TablePosterior(
        model=design.model,
        method=fitted.method,
        diagnostics=fitted.diagnostics,
        _x=design.x,
        _y=design.y,
        _seed=execution.seed,
        _draws=fitted._draws._replace(f=fitted._draws.f + design.shift),
        columns=design.columns,
        target=target,
        _shift=design.shift,
        _named=design.named,
        _lost=tuple(points.lost_variance(values) for points, values in parts),
    )


def draft(x: Any, y: Any, settings: Settings) -> Design:
    """Check and encode the table. Its model is untuned and as small as any that tuning gives, so
    what cannot be fitted is refused before that work.
    """
    settings.check()
    require_size(x)
    categories = find_categories(x)
    names = [str(name) for name in x.columns] if isinstance(x, pd.DataFrame) else []
    named = bool(names) and len(set(names)) == len(names)
    x = encode(x, categories)
    y = as_targets(y, len(x))
    names = names if named else [f"x{i}" for i in range(x.shape[1])]
    parts = zip(names, categories or [None] * len(names), x.min(0), x.max(0), strict=True)
    columns = tuple(ColumnChoice(name, known, float(a), float(b)) for name, known, a, b in parts)
    x, used = drop_constants(x, columns), used_columns(columns)
    if not used:
        raise ValueError("At least one input column must vary, but all are constant.")
    counts = _per_column(settings.num_features, "num_features", columns, as_count)
    lengthscales = _per_column(settings.lengthscale, "lengthscale", columns, as_scale)
    with np.errstate(all="ignore"):
        shift, scale = map(float, Scaling.standardising(y))
    if not 1e-100 < scale < 1e100:
        raise ValueError(f"The target's spread, {scale:.3g}, is too extreme. Change its units.")
    points = [
        InducingPoints(values, bool(c.categories)) for values, c in zip(x.T, used, strict=True)
    ]
    kernel = tuning.ProductKernel.initial(points, lengthscales, bool(settings.warp))
    sizes, bond = [count or 2 for count in counts], settings.bond_dim or _BONDS[0]
    model = pilot.build_network(kernel, sizes, bond, settings.noise_std, scale)
    _plan(model, x, settings, effort=1.0)
    return Design(model, x, y, shift, scale, columns, named, kernel)


def tune(design: Design, settings: Settings, execution: Execution) -> Design:
    """Choose the columns' kernels, their features and the bond."""
    x, seed, noise_std = design.x, execution.seed, settings.noise_std
    standard = (design.y - design.shift) / design.scale
    bar = progress_bar("kernels and bond", 3, execution.progress)
    with jax.enable_x64(True), serial_blas, bar as done:
        rows = np.random.default_rng(seed).permutation(len(x))[: tuning.TUNING_ROWS]
        standard_noise = noise_std and noise_std / design.scale
        kernel = tuning.fit_kernel(design.kernel, x[rows], standard[rows], standard_noise)
        done(1)
        if len(rows) < len(x):
            kernel, sizes = pilot.refine_kernel(kernel, x, standard, np.random.SeedSequence(seed))
        else:
            sizes = kernel.feature_counts(len(x))
        done(1)
        counts = _per_column(settings.num_features, "num_features", design.columns, as_count)
        sizes = [count or size for count, size in zip(counts, sizes, strict=True)]
        model = pilot.build_network(kernel, sizes, _USUAL_BOND, noise_std, design.scale)
        model = model.with_width(settings.bond_dim or _bond(model, x, design.problem.y, seed))
    return design._replace(
        model=model, kernel=kernel, columns=_record_choices(design, kernel, model)
    )


def _record_choices(
    design: Design, kernel: tuning.ProductKernel, model: PureMPS
) -> tuple[ColumnChoice, ...]:
    chosen = {}
    parts = zip(used_columns(design.columns), kernel.hyperparameters, strict=True)
    for site, (column, values) in enumerate(parts):
        setting = Hyperparameters(*values)
        chosen[column.name] = dataclasses.replace(
            column,
            num_features=len(model.feature_map.values[site]),
            warp=None if column.categories else float(setting.warp),
            lengthscale=math.exp(setting.log_lengthscale),
            roughness=float(scipy.special.expit(setting.logit_roughness)),
        )
    return tuple(chosen.get(column.name, column) for column in design.columns)


def _per_column(value: Any, name: str, columns: Sequence[ColumnChoice], convert: Callable) -> list:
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
    return [values[names.index(column.name)] for column in used_columns(columns)]


def _core_sizes(model: Any) -> np.ndarray:
    return np.prod(model._layout(model.num_sites).shapes, axis=1).astype(float)


def _bond(model: Any, x: np.ndarray, y: np.ndarray, seed: int) -> int:
    if model.num_sites == 1:
        return 1
    bonds = [b for b in _BONDS if _core_sizes(model.with_width(b)).max() <= _LARGEST_CORE]
    if len(y) < _MIN_ROWS_TO_CHOOSE:  # A core is drawn in data space if the rows are fewer.
        return _USUAL_BOND if len(y) <= _LARGEST_CORE else min(_USUAL_BOND, bonds[-1])
    if len(y) <= pilot.PILOT_ROWS:  # A spare bond costs only time, and here little of it.
        bonds = [b for b in bonds if b >= 6] or bonds
    return pilot.choose_bond(model, x, y, bonds, seed)


def _plan(model: Any, x: np.ndarray, settings: Settings, effort: float) -> Plan:
    """As many sweeps as a fixed amount of work pays for, so that no clock enters the result."""
    sweeps = effort * np.clip(_WORK / _sweep_work(model, len(x)), _MIN_SWEEPS, _MAX_SWEEPS)
    warmup = round(sweeps / 10 if len(x) > pilot.PILOT_ROWS else max(sweeps / 4, 20))
    warmup = warmup if settings.num_warmup is None else settings.num_warmup
    samples = settings.num_samples or round(0.75 * sweeps)
    schedule = Schedule(settings.num_chains, warmup, samples, math.ceil(samples / _MAX_KEPT))
    method = Gibbs(pilot.start_sweeps)
    return Plan(method, method.budget(model, x, schedule))


def _sweep_work(model: Any, num_rows: int) -> float:
    """A sweep's time, in multiplications. Memory traffic and Python count at their like in time."""
    _, left, right = np.array(model._layout(model.num_sites).shapes, float).T
    sizes = _core_sizes(model)
    side = np.minimum(sizes, num_rows)
    overhead, factorising, filling = 3e7, side**3 / 3, 80 * side**2
    pairs = left * (left + 1) * right * (right + 1) / 4
    summing = num_rows * (sizes <= num_rows) * (2500 + 5 * pairs)
    return float((overhead + factorising + filling + summing).sum())
