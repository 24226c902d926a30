"""From a table to a posterior: the choices that an applied user should not have to make."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.special

from ...data._scaling import Scaling
from ...data._table.reader import MAX_COLUMNS
from ...models._checks import as_count, as_scale, as_targets
from .._runtime import memory as _memory
from .._runtime.tasks import num_cores, progress_bar, serial_blas
from .._samplers.fit import Request
from .._samplers.gibbs.rows import MOST_CACHED_FEATURES
from . import pilot as _pilot
from . import tuning as _tuning
from .column_kernel import Grid, Shape
from .posterior import ColumnChoice, TablePosterior, encode, find_categories

_BONDS = (4, 5, 6, 8, 10, 12, 16)
_USUAL_BOND = 8
_FEWEST_ROWS_TO_CHOOSE = 5000
"""With fewer rows, a held-out fifth cannot tell bonds apart."""
_LARGEST_CORE = 1600
_WORK = 2e11
"""The multiplications, or their like in time, that one chain gets: some 10 s of one core."""
_FEWEST_SWEEPS, _MOST_SWEEPS = 100, 1000
_MOST_KEPT = 250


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
    limits = zip(shape, (_memory.MOST_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=False)
    for count, limit, what in limits:
        if count > limit:
            raise ValueError(f"A fit takes at most {limit:,} {what}, but got {count:,}.")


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
    settings.check()
    require_size(x)
    seed, categories = as_count(seed, "seed", 0), find_categories(x)
    names = [str(name) for name in x.columns] if isinstance(x, pd.DataFrame) else []
    named = bool(names) and len(set(names)) == len(names)
    x = encode(x, categories)
    y = as_targets(y, len(x))
    names = names if named else [f"x{i}" for i in range(x.shape[1])]
    parts = zip(names, categories or [None] * len(names), x.min(0), x.max(0), strict=True)
    columns = [ColumnChoice(name, known, float(a), float(b)) for name, known, a, b in parts]
    used = [i for i, column in enumerate(columns) if column.lower < column.upper]
    if not used:
        raise ValueError("At least one input column must vary, but all are constant.")
    counts = _per_column(settings.num_features, "num_features", names, as_count)
    lengthscales = _per_column(settings.lengthscale, "lengthscale", names, as_scale)
    x = x if len(used) == len(columns) else x[:, used]
    _require_memory(x, settings.bond_dim or _BONDS[0], settings.num_chains)
    with np.errstate(all="ignore"):
        scaling = Scaling.standardising(y)
    shift, scale = float(scaling.shift), float(scaling.scale)
    if not 1e-100 < scale < 1e100:
        raise ValueError(f"The target's spread, {scale:.3g}, is too extreme. Change its units.")

    noise_std = settings.noise_std
    with jax.enable_x64(True), serial_blas, progress_bar("kernels and bond", 3, progress) as done:
        grids = [Grid(x[:, site], bool(columns[i].categories)) for site, i in enumerate(used)]
        kernel = _tuning.Kernel.initial(grids, [lengthscales[i] for i in used], bool(settings.warp))
        rows = np.random.default_rng(seed).permutation(len(y))[: _tuning.MOST_ROWS]
        standard = scaling.apply(y)
        kernel = _tuning.fit_kernel(
            kernel, x[rows], standard[rows], noise_std and noise_std / scale
        )
        done(1)
        if len(rows) < len(y):
            kernel, sizes = _pilot.refine_kernel(kernel, x, standard, np.random.SeedSequence(seed))
        else:
            sizes = kernel.feature_counts(len(y))
        done(1)
        sizes = [counts[i] or size for i, size in zip(used, sizes, strict=True)]
        model = _pilot.build_network(kernel, sizes, _USUAL_BOND, noise_std, scale)
        model = model.with_width(settings.bond_dim or _bond(model, x, y - shift, seed))
        _require_memory(x, model.bond_dim, settings.num_chains)
        request = _request(model, x, settings, effort)
    fitted: Any = request.run(model, x, y - shift, seed, progress, executor, _pilot.start_sweeps)

    table = model.feature_map.values
    for i, values, shape in zip(used, table, map(Shape._make, kernel.shapes), strict=True):
        columns[i] = dataclasses.replace(
            columns[i],
            num_features=len(values),
            warp=None if columns[i].categories else float(shape.warp),
            lengthscale=math.exp(shape.log_lengthscale),
            roughness=float(scipy.special.expit(shape.logit_roughness)),
        )
    lost = tuple(grid.lost_variance(values) for grid, values in zip(grids, table, strict=True))
    draws = fitted._draws._replace(f=fitted._draws.f + shift)
    return TablePosterior(
        model,
        "gibbs",
        fitted.diagnostics,
        x,
        y,
        seed,
        draws,
        tuple(columns),
        target,
        shift,
        named,
        lost,
    )


def _per_column(value: Any, name: str, names: Sequence[str], convert: Callable) -> list[Any]:
    """Expand one value, one for each column, or a mapping from names. None stays None."""
    if isinstance(value, Mapping):
        value = {str(key): entry for key, entry in value.items()}
        if unknown := [key for key in value if key not in names]:
            raise ValueError(f"{name} names the column {unknown[0]!r}, which x does not have.")
        values = [value.get(column) for column in names]
    else:
        values = [value] * len(names) if np.ndim(value) == 0 else list(value)
    if len(values) != len(names):
        raise ValueError(f"{name} has {len(values)} entries, but x has {len(names)} columns.")
    return [None if entry is None else convert(entry, name) for entry in values]


def _require_memory(x: np.ndarray, bond: int, num_chains: int) -> None:
    """Each running chain holds environments, sorted rows, cached features and one site's sums."""
    sums = 50 * bond**4 if len(x) >= 2 * bond**2 and x.shape[1] > 2 else 200 * bond**2
    chain = x.size * (bond + 2) + min(8 * x.size, MOST_CACHED_FEATURES) + sums
    total = 2 * x.size + min(num_chains, num_cores()) * chain
    _memory.require_memory(total, f"A fit to {len(x):,} rows", "Use fewer rows or a smaller bond.")


def _core_sizes(model: Any) -> np.ndarray:
    return np.prod(model._chain(model.num_sites).shapes, axis=1).astype(float)


def _bond(model: Any, x: np.ndarray, y: np.ndarray, seed: int) -> int:
    if model.num_sites == 1:
        return 1
    bonds = [b for b in _BONDS if _core_sizes(model.with_width(b)).max() <= _LARGEST_CORE]
    if len(y) < _FEWEST_ROWS_TO_CHOOSE:  # A core is drawn in data space if the rows are fewer.
        return _USUAL_BOND if len(y) <= _LARGEST_CORE else min(_USUAL_BOND, bonds[-1])
    if len(y) <= _pilot.MOST_ROWS:  # A spare bond costs only time, and here little of it.
        bonds = [b for b in bonds if b >= 6] or bonds
    return _pilot.choose_bond(model, x, y, bonds, seed)


def _request(model: Any, x: np.ndarray, settings: Settings, effort: float) -> Request:
    """As many sweeps as a fixed amount of work pays for, so that no clock enters the result."""
    _, left, right = np.transpose(model._chain(model.num_sites).shapes)
    sizes = _core_sizes(model)
    side, summed = np.minimum(sizes, len(x)), len(x) * (sizes <= len(x))
    pairs = left * (left + 1) * right * (right + 1) / 4
    work = (3e7 + side**3 / 3 + 80 * side**2 + summed * (2500 + 5 * pairs)).sum()
    sweeps = effort * np.clip(_WORK / work, _FEWEST_SWEEPS, _MOST_SWEEPS)
    warmup = round(sweeps / 10 if len(x) > _pilot.MOST_ROWS else max(sweeps / 4, 20))
    warmup = warmup if settings.num_warmup is None else settings.num_warmup
    samples = settings.num_samples or round(0.75 * sweeps)
    request = Request("gibbs", settings.num_chains, warmup, samples)
    return dataclasses.replace(request, thinning=math.ceil(samples / _MOST_KEPT)).resolve(model, x)
