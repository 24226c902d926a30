"""What the picks may gain, and whether more runs are worth making."""

from typing import NamedTuple, Self

import numpy as np

from .choose import Batch, Improvement
from .results import Results

SMALL = 0.1
"""A gain or a doubt below this share of the results' standard deviation is not worth more runs."""
_LEAST_RUNS, _STALLED_SHARE = 20, 1 / 2
"""A model that has missed a better region is sure of itself. So the advice to stop also needs so
many runs, of which this last share have gained little."""


class Outlook(NamedTuple):
    chances: np.ndarray
    """For each pick, that it keeps the limits and that no run so far is as good in every goal."""
    gain: float
    """Of all the rows that are left over the runs, as a share of their hypervolume."""
    size: float
    """The same as a rise in one goal, in standard deviations of its results."""
    recent: float
    """Likewise, what the last runs have gained."""
    num_runs: int

    @classmethod
    def of(cls, chooser: Improvement, batch: Batch, results: Results) -> Self:
        utility = chooser.forecast.utility
        ends = np.cumsum([len(chooser.rivals), len(batch.rows)])
        values = chooser.forecast.draws(np.r_[chooser.rivals, batch.rows, batch.pool])
        rivals, picks, _ = np.split(utility.scores(values), ends, -1)
        rivals_count, picks_count, _ = np.split(utility.excess(values) == 0, ends, -1)
        chances = []
        for pick, counts in zip(np.moveaxis(picks, -1, 0), picks_count.T, strict=True):
            is_matched = (rivals + 1e-6 >= pick[..., None]).all(0) & rivals_count
            chances.append(np.mean(counts & ~is_matched.any(1)))

        utilities = chooser.utilities(values)
        now = utilities[:, : ends[0]].max(1).mean() + 1e-300
        side = now ** (1 / utility.num_aims)
        gain = utilities.max(1).mean() / now - 1

        # The model's view of the runs has no noise, and fills in the results that some lack.
        reached = utility.volume(chooser.screen.reached)
        earlier = reached[:, : max(1, round(reached.shape[1] * (1 - _STALLED_SHARE)))]
        recent = 1 - earlier.max(1).mean() / (reached.max(1).mean() + 1e-300)
        return cls(np.array(chances), gain, gain * side, recent * side, int(results.measured.sum()))

    @property
    def is_hopeful(self) -> bool:
        return self.size > SMALL

    @property
    def is_done(self) -> bool:
        return not self.is_hopeful and self.num_runs >= _LEAST_RUNS and self.recent <= SMALL
