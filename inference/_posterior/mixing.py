"""NumPyro's R-hat and effective sample size, on the ranks of split chains.

That is the method of Vehtari and others (2021). ArviZ has it too, but importing it takes longer
than most fits. Values are `(chains, draws, quantities)`.
"""

import numpy as np
import pandas as pd
import scipy.special
from numpyro.diagnostics import effective_sample_size, gelman_rubin


def rhat_and_ess(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each quantity's R-hat, the worse of its centre's and its spread's, and its bulk ESS."""
    halves = _split(values)
    ranked = _normal_scores(halves)
    folded = _normal_scores(abs(halves - np.median(halves, (0, 1))))
    return np.maximum(gelman_rubin(ranked), gelman_rubin(folded)), _ess(ranked)


def tail_ess(values: np.ndarray) -> np.ndarray:
    """The smaller ESS of the 5% and the 95% quantile, for each quantity."""
    halves = _split(values)
    lower, upper = np.quantile(values, [0.05, 0.95], axis=(0, 1))
    # With many ties, every value may lie at or below the upper quantile, whose ESS is then NaN.
    return np.fmin(_ess(1.0 * (halves <= lower)), _ess(1.0 * (halves <= upper)))


def _split(values: np.ndarray) -> np.ndarray:
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(np.concatenate(values)).rank().to_numpy()
    return scipy.special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)


def _ess(values: np.ndarray) -> np.ndarray:
    """Over-relaxed chains can give any size or sign, so it is capped as Stan caps it."""
    count = values[..., 0].size
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 / np.maximum(1 / effective_sample_size(values), 1 / (count * np.log10(count)))
