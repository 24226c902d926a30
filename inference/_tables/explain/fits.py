"""Each kind of posterior as the networks that explain it."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpstrf  # pyright: ignore

from ....models._features.tabulated import TabulatedFeatures
from ....models._likelihoods.base import Likelihood
from ....models._likelihoods.forms import Parameters, Rows
from ..._gp.sparse import SparseGP
from ..._posterior.base import Posterior
from ..._posterior.sampled import SampledPosterior
from ..finite.features import on_knots
from ..finite.posterior import ChainTablePosterior
from ..finite.stack import StackedTablePosterior
from ..kernel.definition import CONSTANT
from ..kernel.product import ProductKernel
from ..limit.posterior import GPTablePosterior
from ..posterior import TablePosterior
from ..preparation.encoding import ColumnChoice, to_sites, used_columns
from .networks import Chain, Diagonal, Network, Reordered

NUM_DRAWS = 128
"""Of the GP, or at most of a chain, for the bands."""
_MAX_KERNELS = 16
_OWN_ROWS, _ANCHORS = 600, 1200
"""A GP's draws are spanned by some training rows, and by others with their columns shuffled."""
_TREND_SLOPE = 2.0**-10
"""A trend is a term whose one factor is `1 + slope * feature`, since factors must not vanish."""
_LEAST_PIVOT = 2e-8
"""About the root of float64's precision, since a variance squares the terms that cancel."""


class ExplainedFit(NamedTuple):
    """A fit, as an explanation sees it. A column's number counts the used ones."""

    columns: Sequence[ColumnChoice]
    target: str
    classes: tuple[str, ...] | None
    likelihood: Likelihood
    parameters: Parameters
    """The likelihood's typical ones."""
    offset: np.ndarray | float
    x: np.ndarray
    """The training rows' values in the used columns."""
    draws: list[Network]
    means: Callable[[], Iterable[Network]]
    """Networks whose means add up to the posterior mean."""
    unseen_variance: Callable[[int, np.ndarray], np.ndarray]
    """What the draws lack at some values of a column."""
    read: Callable[[Any], np.ndarray]
    """New rows, like `x`."""
    notes: tuple[str, ...] = ()
    rows: Rows | None = None
    """A table's training rows, if it was saved with them."""

    @property
    def has_several(self) -> bool:
        """Whether several functions are explained, one for each class."""
        return len(self.likelihood.contrasts) > 1

    def explained(self, f: Any) -> Any:
        """The networks' output on the scale that is explained, which is linear in it."""
        return self.likelihood.to_explained_scale(self.offset + f)


def as_explained_fit(posterior: Posterior) -> ExplainedFit:
    if isinstance(posterior, StackedTablePosterior) and not posterior.has_one_scale:
        return _of_heavier_part(posterior)
    if isinstance(posterior, StackedTablePosterior):
        return _of_table(posterior, _of_stack)
    if isinstance(posterior, ChainTablePosterior):
        return _of_table(posterior, _of_chain)
    if isinstance(posterior, GPTablePosterior):
        return _of_table(posterior, _of_gp)
    x = getattr(posterior, "x", None)
    model = getattr(posterior, "model", None)
    structure = isinstance(posterior, SampledPosterior) and posterior.model.multilinear(
        posterior.x.shape[1]
    )
    if (
        x is None
        or model is None
        or not structure
        or not structure.feature_map
        or structure.layout.is_ring
        or structure.layout.num_sites != x.shape[1]
    ):
        raise ValueError(
            "explain takes the posterior of an estimator or of `tngp fit`, or draws of an open "
            "PureMPS with one site for each column."
        )
    columns = [ColumnChoice(f"x{i}", None, v.min(), v.max()) for i, v in enumerate(x.T)]
    chain = _chain(
        posterior,
        columns,
        1.0,
        lambda site, values: structure.feature_map.encode_column(values, site),
    )
    return ExplainedFit(
        columns,
        "y",
        None,
        model.likelihood,
        {name: values.mean((0, 1)) for name, values in posterior.parameters.items()},
        0.0,
        x,
        [_thin(chain)],
        lambda: [chain],
        lambda _, v: np.zeros(len(v)),
        posterior.read_inputs,
    )


def _of_heavier_part(posterior: StackedTablePosterior) -> ExplainedFit:
    """No network is the sum of networks on two scales."""
    if posterior.chain_weight < 1 / 2:
        fitted = as_explained_fit(posterior.limit)
        name = "limit GP"
        share = 1 - posterior.chain_weight
    else:
        fitted = _of_table(posterior, _of_chain)
        name = "finite chain"
        share = posterior.chain_weight
    note = (
        f"This explains the {name}, which has {share:.0%} of the weight in a prediction. The rest "
        "of the fit is on another scale."
    )
    return fitted._replace(notes=(note,))


def _of_table(posterior: TablePosterior, networks: Callable) -> ExplainedFit:
    table = posterior.table
    firsts = np.cumsum([0, *(len(column.sites) for column in posterior.used_columns)])[:-1]
    x = posterior.x[:, firsts]
    draws, means, unseen = networks(posterior, x)
    return ExplainedFit(
        columns=table.columns,
        target=table.target,
        classes=table.classes,
        likelihood=table.likelihood,
        parameters=posterior.typical_parameters,
        offset=_contrast_of(table.likelihood, table.offset),
        x=x,
        draws=[network.scaled(table.sharpness) for network in draws],
        means=lambda: (network.scaled(table.sharpness) for network in means()),
        unseen_variance=unseen,
        read=lambda rows: posterior.read_inputs(rows)[:, firsts],
        rows=posterior.rows if len(posterior.y) else None,
    )


def _contrast_of(likelihood: Likelihood, offset: np.ndarray | float) -> np.ndarray | float:
    return likelihood.contrasts @ offset if np.ndim(offset) else offset


def _sites_of(columns: Sequence[ColumnChoice]) -> list[list[int]]:
    sites = iter(range(sum(len(column.sites) for column in columns)))
    return [[next(sites) for _ in column.sites] for column in used_columns(columns)]


def _chain(
    posterior: Any, columns: Sequence[ColumnChoice], scale: float, encode: Callable
) -> Chain:
    count = math.prod(posterior.draws_shape)
    used = used_columns(columns)
    sites = _sites_of(columns)
    cores = [core.reshape(count, -1, *core.shape[-3:]).swapaxes(2, 3) for core in posterior.cores()]
    num_functions = max(core.shape[1] for core in cores)  # Classes may share cores.
    cores = [np.broadcast_to(core, (count, num_functions, *core.shape[2:])) for core in cores]
    cores[0] = cores[0] / scale

    def features(column: int, values: np.ndarray) -> list[np.ndarray]:
        return list(map(encode, sites[column], to_sites([values], [used[column]]).T))

    contrasts = posterior.model.likelihood.contrasts
    return Chain([[cores[site] for site in own] for own in sites], features, contrasts)


def _thin(chain: Chain) -> Chain:
    """All the draws of a small chain, and otherwise `NUM_DRAWS` of them."""
    draws = len(chain.cores[0][0])
    work = sum(core.size * core.shape[1] * core.shape[-1] for own in chain.cores for core in own)
    return chain if work < 2e6 else chain.select(slice(None, None, -(-draws // NUM_DRAWS)))


def _of_chain(posterior: ChainTablePosterior, x: np.ndarray) -> tuple:
    table: TabulatedFeatures = posterior.model.feature_map  # pyright: ignore

    def encode(site: int, values: np.ndarray) -> np.ndarray:
        own = TabulatedFeatures(table.knots[site : site + 1], table.values[site : site + 1])
        return own.encode_column(on_knots(own, values[:, None])[:, 0], 0)

    def unseen_variance(column: int, values: np.ndarray) -> np.ndarray:
        rows = np.tile(x[np.isnan(x).sum(1).argmin()], (len(values), 1))
        rows[:, column] = values
        return posterior.lost_variance(to_sites(list(rows.T), posterior.used_columns))

    names = [column.name for column in posterior.used_columns]
    order = [names.index(name) for name in dict.fromkeys(posterior.site_columns)]
    chain = _chain(
        posterior, [posterior.used_columns[k] for k in order], posterior.target_unit, encode
    )
    return [Reordered(_thin(chain), order)], lambda: [Reordered(chain, order)], unseen_variance


def _of_gp(posterior: GPTablePosterior, x: np.ndarray, count: int = NUM_DRAWS) -> tuple:
    used = posterior.used_columns
    gps = posterior.gps
    rng = np.random.default_rng(0)
    contrasts = posterior.new_row_likelihood.contrasts
    chosen = gps[:: -(-len(gps) // _MAX_KERNELS)]
    anchors = to_sites(
        list(_anchors(x, used, _ANCHORS if len(gps) == 1 else 3 * len(x) + 200, rng).T), used
    )
    draws = [
        interpolate_draws(gp, anchors, count // len(chosen), used, contrasts, rng) for gp in chosen
    ]

    def means() -> Iterable[Network]:
        for block, limits in posterior.blocks.partition.limits(posterior.x.shape[1]).items():
            for gp in gps:
                known, coefficients = gp.expansion(block)
                yield _in_block(
                    cast(ProductKernel, gp.kernel),
                    known,
                    contrasts @ coefficients[None] / len(gps),
                    used,
                    limits,
                )

    return draws, means, lambda _, values: np.zeros(len(values))


def _of_stack(posterior: StackedTablePosterior, x: np.ndarray) -> tuple:
    """Each part has its weight's share of the draws, and the limit moves to the chain's offset.

    A sum of the two is no network, so these bands also span their difference.
    """
    weight = posterior.chain_weight
    limit = posterior.limit_table
    (chain,), chain_means, unseen = _of_chain(posterior, x)
    available = len(chain.network.cores[0][0])
    total = min(NUM_DRAWS, available / weight)
    chain = chain.select(np.linspace(0, available - 1, math.ceil(weight * total)).astype(int))
    draws, limit_means, _ = _of_gp(posterior.limit, x, math.ceil((1 - weight) * total))
    shift = _contrast_of(limit.likelihood, limit.offset - posterior.table.offset)

    def means() -> Iterable[Network]:
        for network in chain_means():
            yield network.scaled(weight)
        for network in limit_means():
            yield network.raised(shift).scaled(1 - weight)

    moved = [network.raised(shift) for network in draws]
    return [*moved, chain], means, lambda column, values: weight * unseen(column, values)


def _anchors(
    x: np.ndarray, used: Sequence[ColumnChoice], count: int, rng: np.random.Generator
) -> np.ndarray:
    """A few values are spread evenly, so that the draws hold the uncertainty in a column's gaps."""
    own = x[rng.permutation(len(x))[:_OWN_ROWS]]
    shuffled = np.stack([rng.choice(values, count - len(own)) for values in x.T], 1)
    for values, column in zip(shuffled.T, used, strict=True):
        if column.kind == "number":
            values[rng.permutation(len(values))[:30]] = np.linspace(column.lower, column.upper, 30)
        elif column.is_group:  # Many new groups show what all groups share.
            values[::2] = len(column.categories or ()) + 1 + np.arange(len(values[::2]))
    return np.r_[own, shuffled]


def interpolate_draws(
    gp: SparseGP,
    anchors: np.ndarray,
    count: int,
    used: Sequence[ColumnChoice],
    contrasts: np.ndarray,
    rng: np.random.Generator,
) -> Diagonal:
    """The GP's draws, through as many of the anchors as float64 can tell apart."""
    matrix = gp.kernel.matrix(anchors)
    factor, pivots, rank, _ = dpstrf(matrix, tol=_LEAST_PIVOT * gp.kernel.variance, lower=True)
    anchors = anchors[pivots[:rank] - 1]
    f = contrasts @ gp.draw(anchors, count, rng)
    coefficients = scipy.linalg.cho_solve((factor[:rank, :rank], True), np.concatenate(f).T)
    return Diagonal(
        *_terms(cast(ProductKernel, gp.kernel), anchors, coefficients.T.reshape(f.shape), used)
    )


def _in_block(
    kernel: ProductKernel,
    known: np.ndarray,
    coefficients: np.ndarray,
    used: Sequence[ColumnChoice],
    limits: np.ndarray,
) -> Diagonal:
    """An expansion that holds inside a block."""
    coefficients, factors = _terms(kernel, known, coefficients, used)
    sites = _sites_of(used)

    def inside(column: int, values: np.ndarray) -> np.ndarray:
        parts = to_sites([values], [used[column]])
        lower, upper = limits[:, sites[column]]
        within = np.where(np.isnan(parts), lower == -np.inf, (parts > lower) & (parts <= upper))
        return factors(column, values) * within.all(1, keepdims=True)

    return Diagonal(coefficients, inside)


def _terms(
    kernel: ProductKernel, known: np.ndarray, coefficients: np.ndarray, used: Sequence[ColumnChoice]
) -> tuple[np.ndarray, Callable]:
    """The kernel's expansion at the `known` rows: coefficients, and each column's factors.

    The terms are those rows', then the linear features', then the constant's.
    """
    sites = _sites_of(used)
    share = kernel.amplitude ** (2 / len(used))
    (located,) = kernel.locate(known)
    features = kernel.linear_features(located)
    variances = np.exp(2 * kernel.hyperparameters.trend[features.sites])
    slopes = coefficients @ features(located.positions).T * variances / _TREND_SLOPE
    level = CONSTANT * coefficients.sum(-1, keepdims=True) - slopes.sum(-1, keepdims=True)

    @functools.lru_cache(2 * len(used))
    def at(column: int, values: bytes) -> np.ndarray:
        own = kernel.select(sites[column])
        rows = np.frombuffer(values).reshape(-1, len(sites[column]))
        new, old = own.locate(rows, known[:, sites[column]])
        products = own.factors(new, old).prod(0) * np.outer(share * own.sizes(new), own.sizes(old))
        places = features.sites - sites[column][0]
        is_own = np.isin(features.sites, sites[column])
        linear = features._replace(sites=places * is_own)(new.positions).T * is_own
        return np.c_[products, 1 + _TREND_SLOPE * linear, np.ones(len(products))]

    def factors(column: int, values: np.ndarray) -> np.ndarray:
        return at(column, to_sites([np.asarray(values, float)], [used[column]]).tobytes())

    return np.concatenate([coefficients, slopes, level], -1), factors
