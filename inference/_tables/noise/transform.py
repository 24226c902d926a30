"""The map from a numeric target to the scale on which the function is fitted."""

import dataclasses
from typing import Self

import numpy as np
import scipy.special

from ....models._arrays import Array, namespace
from ..._posterior.schema import stored

_BENT_SHARE = 0.99
"""A signed log is straight beyond this share of the rows. It only tames the tails, and nothing says
that errors grow in proportion out there. If they are taken to, their tails inflate the mean."""


@stored("Transform", "power", "origin", "unit", "reach", "shift", "scale")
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
        options = [(1.0, 0.0, 1.0, 0.0)]
        if y.min() >= 0 and y.max() > 2 * y.min():
            unit = y.min() / 100 if y.min() > 0 else np.quantile(y[y > 0], 0.05)
            options += [(power, 0.0, unit, 2 * y.max()) for power in (0.5, 0.0)]
        elif np.ptp(y) > 0 and abs(np.mean(((y - y.mean()) / y.std()) ** 3)) > 1:
            median = np.median(y)
            distances = abs(y - median)[y != median]
            options.append((0.0, median, *np.quantile(distances, [0.5, _BENT_SHARE])))
        return [
            cls(power, float(origin), float(unit), float(farthest / unit))
            for power, origin, unit, farthest in options
        ]

    def standardising(self, y: np.ndarray) -> Self:
        values = dataclasses.replace(self, shift=0.0, scale=1.0).apply(y)
        if np.ptp(values) == 0:  # A constant is known as well as float64 can tell.
            shift = values[0]
            scale = 1e-12 * abs(values[0]) or 1e-12
        else:
            shift = values.mean()
            scale = values.std()
        return dataclasses.replace(self, shift=float(shift), scale=float(scale))

    @property
    def name(self) -> str:
        names = {1.0: "", 0.5: "square root", 0.0: "signed log" if self.origin else "log"}
        return names[self.power]

    def apply(self, y: Array) -> Array:
        if self.power != 1:
            xp = namespace(y)
            distance = abs(y - self.origin) / self.unit
            log = xp.log1p(xp.minimum(distance, self.reach))
            bent = xp.expm1(self.power * log) / self.power if self.power else log
            straight = xp.maximum(distance - self.reach, 0) * self._last
            y = xp.sign(y - self.origin) * (bent + straight)
        return (y - self.shift) / self.scale

    def slope(self, y: Array) -> Array:
        distance = namespace(y).minimum(abs(y - self.origin) / self.unit, self.reach)
        return (1 + distance) ** (self.power - 1) / self.unit / self.scale

    def undo(self, z: Array) -> Array:
        xp = namespace(z)
        values = self.shift + self.scale * z
        if self.power == 1:
            return values
        end = float(scipy.special.boxcox1p(self.reach, self.power))
        bent = xp.minimum(abs(values), end)
        distance = bent + bent * bent / 4 if self.power else xp.expm1(bent)
        return self.origin + self.unit * xp.sign(values) * (
            distance + (abs(values) - bent) / self._last
        )

    def on_named_scale(self, z: Array) -> Array:
        """The linear function of `z` that is the target, or nearly its root or its log."""
        values = self.shift + self.scale * z
        if self.power == 0.5:
            return (values / 2 + 1) * self.unit**0.5
        return values + (np.log(self.unit) if self.name == "log" else 0)

    @property
    def _last(self) -> float:
        """The slope of the straight part."""
        return (1 + self.reach) ** (self.power - 1)
