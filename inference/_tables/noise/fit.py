"""Fits a noise's shape and size to left-out errors, under priors that favour plainness."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.optimize
import scipy.special

from ....models._arrays import Array
from ....models._likelihoods.averages.shape import Components, Shape
from ....models._likelihoods.forms import Normals, Rows
from .size import LogSize

_MAX_COMPONENTS = 3
_SHAPE_SPREADS = np.array([[2.0], [3.0], [1.5]])
"""The normal prior on a component's logit, its mean and its log std, in the noise's own size."""
_DEGREES = (3.0, 4.0, 5.0, 7.0, 10.0, 15.0, 30.0, 100.0)
"""Student's degrees of freedom that are tried. Fewer would leave the noise no variance."""
_LEVEL_SPREAD = 0.3
"""The normal prior on the log size's level."""
_NUM_STEPS = 10
"""Of Fisher scoring, which then moves a size by under a percent."""


class Residuals(NamedTuple):
    """Each is `N(0, fixed) + size * (N(0, scaled) + stds * noise)`. The arrays are `(rows,)`."""

    values: np.ndarray
    fixed: np.ndarray
    scaled: np.ndarray
    stds: np.ndarray
    censored: np.ndarray | None = None
    cases: Array = 1.0
    """The power of each row's likelihood."""
    entries: np.ndarray | None = None
    """Each value is seen only because it exceeds this."""

    @classmethod
    def of(cls, rows: Rows, noise: Any, f: Normals, stds: Array, is_scaled: bool) -> Self:
        """Of rows around a function, whose variance the size multiplies if it `is_scaled`."""
        (means,), (variances,) = f
        return cls(
            values=noise.transformed(rows.rates) - means,
            fixed=noise.rounding(rows.y) + variances * (not is_scaled),
            scaled=variances * is_scaled,
            stds=stds / np.sqrt(rows.precisions),
            censored=rows.censored,
            cases=rows.cases,
            entries=None if rows.entry is None else noise.transformed(rows.entry) - means,
        )

    @property
    def num_cases(self) -> float:
        return float(np.broadcast_to(self.cases, self.values.shape).sum())

    def sized(self, logs: np.ndarray) -> Self:
        return self._replace(scaled=self.scaled * np.exp(2 * logs), stds=self.stds * np.exp(logs))

    def factors(self, shape: Shape) -> Iterator[tuple[Array, Components]]:
        """Those of the likelihood, each with its power. An entry is a censored row that divides."""
        variances = self.fixed + self.scaled
        yield self.cases, shape.components(self.values, variances, self.stds, self.censored)
        if self.entries is not None:
            above = np.ones(len(self.entries))
            yield -self.cases, shape.components(self.entries, variances, self.stds, above)

    def log_densities(self, shape: Shape) -> np.ndarray:
        return np.sum([powers * own.log_density for powers, own in self.factors(shape)], 0)


def fit_mixture(residuals: Residuals) -> Shape:
    """The likeliest mixture of normals. The prior on their number is Schwarz's criterion."""
    best, loss = _optimised(residuals, Shape.normal())
    while len(best.shares) < _MAX_COMPONENTS:
        tried = [_optimised(residuals, start) for start in _with_one_more(residuals, best)]
        shape, new = min(tried, key=lambda pair: pair[1])
        if new + 1.5 * np.log(residuals.num_cases) > loss:
            break
        best = shape
        loss = new
    return best


def _with_one_more(residuals: Residuals, shape: Shape) -> list[Shape]:
    """Two starts: with a new component on the worst-explained rows, and with the largest split."""
    shares, means, stds = shape
    scores = residuals.values / residuals.stds
    worst = scores[
        (residuals.log_densities(shape) / residuals.cases).argsort()[: 2 + len(scores) // 20]
    ]
    tail = Shape(
        np.r_[0.9 * shares, 0.1], np.r_[means, worst.mean()], np.r_[stds / 2, worst.std() + 0.1]
    )
    largest = np.arange(len(shares)) == shares.argmax()
    shares = shares / (1 + largest)
    step = 0.8 * stds * largest
    stds = stds / (1 + largest)
    split = Shape(
        np.r_[shares, shares[largest]],
        np.r_[means - step, (means + step)[largest]],
        np.r_[stds, stds[largest]],
    )
    return [tail, split]


def _optimised(residuals: Residuals, start: Shape) -> tuple[Shape, float]:
    """The shape at the nearest mode, and minus its log density. One normal keeps a mean of 0."""
    count = residuals.num_cases

    def unpack(point: np.ndarray) -> Shape:
        logits, means, logs = point.reshape(3, -1)
        return Shape(scipy.special.softmax(logits), means * (len(means) > 1), np.exp(logs))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        shape = unpack(point)
        scores = point.reshape(3, -1) / _SHAPE_SPREADS
        total = (scores**2).sum() / 2
        gradient = scores / _SHAPE_SPREADS
        for powers, (value, responsibilities, offsets, squares, totals) in residuals.factors(shape):
            counts = powers * responsibilities
            slopes = offsets / totals
            bends = (squares / totals - 1) / totals
            total -= np.sum(powers * value)
            gradient -= [
                counts.sum(1) - counts.sum() * shape.shares,
                (counts * slopes) @ residuals.stds * (len(shape.means) > 1),
                (counts * bends) @ residuals.stds**2 * shape.stds**2,
            ]
        return total / count, gradient.ravel() / count

    logits = np.log(start.shares) - np.log(start.shares).mean()
    bounds = np.repeat([[-15, 15], [-1e3, 1e3], [-10, 10]], len(logits), 0)
    point = np.r_[logits, start.means, np.log(start.stds)].clip(*bounds.T)
    options = {"maxiter": 60, "ftol": 1e-2 / count / 10}
    found = scipy.optimize.minimize(
        loss, point, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return unpack(found.x), count * float(found.fun)


def fit_student(residuals: Residuals) -> tuple[Shape, float]:
    """Student's distribution with the likeliest scale and degrees of freedom, and the latter."""

    def best_scale(df: float) -> tuple[float, Shape, float]:
        def scaled(log: float) -> Shape:
            return standard._replace(stds=standard.stds * np.exp(log))

        def loss(log: float) -> float:
            prior = (log / _SHAPE_SPREADS[2, 0]) ** 2 / 2
            return prior - residuals.log_densities(scaled(log)).sum()

        standard = Shape.student(df)
        options = {"xatol": 0.01}
        found: dict = scipy.optimize.minimize_scalar(loss, bounds=(-8, 4), options=options)  # pyright: ignore
        return found["fun"], scaled(found["x"]), df

    return min(map(best_scale, _DEGREES), key=lambda found: found[0])[1:]


def fit_size_and_shape(
    residuals: Residuals, size: LogSize, basis: np.ndarray
) -> tuple[LogSize, Shape]:
    """Each in turn, from this size. The `basis` is the size's, at the residuals' rows."""
    shape = fit_mixture(residuals.sized(size.level + size.weights @ basis))
    size = _fit_size(residuals, shape, size, basis)
    return size, fit_mixture(residuals.sized(size.level + size.weights @ basis))


def _fit_size(residuals: Residuals, shape: Shape, size: LogSize, basis: np.ndarray) -> LogSize:
    """The likeliest level and weights, by Fisher scoring."""
    basis = np.r_[np.ones((1, basis.shape[1])), basis]
    point = np.r_[size.level, size.weights]
    for _ in range(_NUM_STEPS):
        sized = residuals.sized(point @ basis)
        shares = 1 - sized.fixed / (
            sized.fixed + sized.scaled + np.outer(shape.stds, sized.stds) ** 2
        )
        slopes = np.zeros(len(sized.values))
        for powers, (_, responsibilities, offsets, squares, totals) in sized.factors(shape):
            by_means = offsets / totals * sized.stds * shape.means[:, None]
            slopes += powers * (
                responsibilities * (by_means + (squares / totals - 1) * shares)
            ).sum(0)
        # A row tells of the size as far as its variance is not fixed. The slopes' own variance
        # gives the level of that information.
        information = sized.cases * (shape.shares @ shares) ** 2
        information *= max(1, slopes @ (slopes / sized.cases) / (information.sum() + 1e-300))
        precisions = np.r_[_LEVEL_SPREAD**-2, size.precisions(point[1:])]
        curvature = basis * information @ basis.T + np.diag(precisions)
        step = np.linalg.solve(curvature, basis @ slopes - precisions * point)
        point = point + step / max(1, abs(step @ basis).max())
    return size._replace(level=float(point[0]), weights=point[1:])
