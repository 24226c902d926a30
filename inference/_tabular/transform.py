"""The map from a numeric target to the scale on which the function is fitted."""

import dataclasses
from typing import Self

import numpy as np
import scipy.special

from ...models._arrays import Array, namespace
from .._posterior.schema import stored

_FENCE = 2.0
"""A target this many central ranges beyond that range starts in doubt: 6.4 stds of a normal."""


@stored("Transform")
@dataclasses.dataclass(frozen=True)
class Transform:
    """`z = (T(y) - shift) / scale`, where `T` is a power of the distance from an origin.

    Attributes:
        power: 1 for no transform, 0.5 for a root and 0 for a logarithm.
        unit: `T` is about linear within this distance of the `origin`.
        reach: And beyond this many units, which keeps the mean of its inverse finite.
    """

    power: float = 1.0
    origin: float = 0.0
    unit: float = 1.0
    reach: float = 0.0
    shift: float = 0.0
    scale: float = 1.0

    @classmethod
    def candidates(cls, y: np.ndarray) -> list[Self]:
        """No transform; then a root and a log for a positive target, or a log for a skewed one."""
        options = [(1.0, 0.0, 1.0)]
        if y.min() >= 0 and y.max() > 2 * y.min():
            unit = y.min() / 100 if y.min() > 0 else np.quantile(y[y > 0], 0.05)
            options += [(0.5, 0.0, unit), (0.0, 0.0, unit)]
        elif np.ptp(y) > 0 and abs(np.mean(((y - y.mean()) / y.std()) ** 3)) > 1:
            median = np.median(y)
            options.append((0.0, median, np.median(abs(y - median)[y != median])))
        return [
            cls(power, float(origin), float(unit), float(2 * abs(y - origin).max() / unit))
            for power, origin, unit in options
        ]

    def standardising(self, y: np.ndarray, robust: bool) -> Self:
        values = dataclasses.replace(self, shift=0.0, scale=1.0).apply(y)
        values = values[~beyond_fences(values)] if robust else values
        if np.ptp(values) == 0:  # A constant is known as well as float64 can tell.
            shift, scale = values[0], 1e-12 * abs(values[0]) or 1e-12
        else:
            shift, scale = values.mean(), values.std()
        return dataclasses.replace(self, shift=float(shift), scale=float(scale))

    @property
    def name(self) -> str:
        names = {1.0: "", 0.5: "square root", 0.0: "signed log" if self.origin else "log"}
        return names[self.power]

    def apply(self, y: np.ndarray) -> np.ndarray:
        if self.power != 1:
            distance = abs(y - self.origin) / self.unit
            bent = scipy.special.boxcox1p(np.minimum(distance, self.reach), self.power)
            y = np.sign(y - self.origin) * (
                bent + np.maximum(distance - self.reach, 0) * self._last
            )
        return (y - self.shift) / self.scale

    def slope(self, y: np.ndarray) -> np.ndarray:
        distance = np.minimum(abs(y - self.origin) / self.unit, self.reach)
        return (1 + distance) ** (self.power - 1) / self.unit / self.scale

    def undo(self, z: Array) -> Array:
        xp, values = namespace(z), self.shift + self.scale * z
        if self.power == 1:
            return values
        end = float(scipy.special.boxcox1p(self.reach, self.power))
        bent = xp.minimum(abs(values), end)
        distance = bent + bent * bent / 4 if self.power else xp.expm1(bent)
        return self.origin + self.unit * xp.sign(values) * (
            distance + (abs(values) - bent) / self._last
        )

    def familiar(self, z: Array) -> Array:
        """The linear function of `z` that is the target, or nearly its root or its log."""
        values = self.shift + self.scale * z
        if self.power == 0.5:
            return (values / 2 + 1) * self.unit**0.5
        return values + (np.log(self.unit) if self.name == "log" else 0)

    @property
    def _last(self) -> float:
        """The slope of the straight part."""
        return (1 + self.reach) ** (self.power - 1)


def beyond_fences(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.1, 0.9])
    reach = _FENCE * (high - low) or np.inf
    return (values < low - reach) | (values > high + reach)
