"""The finite chains of formats 1 to 3, which predict as they did when they were saved.

Those of format 3 clip their wild draws. The earlier ones leave the classes' log odds uncentred.
"""

import dataclasses
from typing import Any

from ...models._arrays import Array, namespace
from .._posterior.schema import stored
from .._tables.finite.posterior import CHAIN_FIELDS, ChainTablePosterior
from .._tables.finite.stack import STACK_FIELDS, StackedTablePosterior


class _Fenced:
    model: Any
    _fence: float | None
    """A draw counts as at most so many interquartile ranges from the median at its row."""

    def identified_part(self, f: Array) -> Array:
        if self._fence is None:
            return f
        f = self.model.likelihood.identified_part(f)
        if len(f) < 8:
            return f
        ordered = namespace(f).sort(f, 0)
        lower, middle, upper = (ordered[len(f) * quarter // 4] for quarter in (1, 2, 3))
        reach = self._fence * (upper - lower)
        return f.clip(middle - reach, middle + reach)


@stored("FencedChain", *CHAIN_FIELDS, "_least_variance", "_fence")
@dataclasses.dataclass(frozen=True, eq=False)
class FencedChain(_Fenced, ChainTablePosterior):
    _least_variance: float = dataclasses.field(default=1.0, repr=False)  # pyright: ignore
    _fence: float | None = dataclasses.field(default=None, repr=False)

    def without_rows(self) -> "FencedChain":
        if len(self.y):
            raise ValueError(
                "An earlier release fitted this chain, and its features hold training values. To "
                "save a model without them, fit it again."
            )
        return self


@stored("FencedStack", *STACK_FIELDS, "_fence")
@dataclasses.dataclass(frozen=True, eq=False)
class FencedStack(_Fenced, StackedTablePosterior):
    _fence: float | None = dataclasses.field(default=None, repr=False)
