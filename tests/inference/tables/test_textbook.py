"""The default fit beside the textbook's answer, on the plainest tables, with few rows and many.

A gap is counted in the textbook's own standard errors. A prior may shrink an estimate by about one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from tngp.inference.estimator import MPSClassifier, MPSRegressor

SEEDS = range(3)
ROWS = pytest.mark.parametrize("count", [24, 400])


class Answer(NamedTuple):
    mean: np.ndarray
    error: np.ndarray
    """The mean's standard error."""
    width: np.ndarray | float = np.nan
    """Of the 90% interval for a new row."""


def least_squares(design, y, new):
    inverse, degrees = np.linalg.inv(design.T @ design), len(y) - design.shape[1]
    coefficients = inverse @ design.T @ y
    std = np.sqrt(np.sum((y - design @ coefficients) ** 2) / degrees)
    leverages = np.sum(new @ inverse * new, 1)
    width = 2 * scipy.stats.t(degrees).ppf(0.95) * std * np.sqrt(1 + leverages)
    return Answer(new @ coefficients, std * np.sqrt(leverages), width)


def answer_of(model, x, **record):
    prediction = model.posterior_.predict(x, **record)
    assert model.diagnostics_.converged
    if isinstance(model, MPSClassifier):
        return Answer(prediction.mean, prediction.std)
    return Answer(prediction.mean, prediction.std, np.diff(prediction.interval(0.9), axis=0)[0])


def assert_agree(pairs, errors=(0.75, 1.35), gap=0.75):
    """Over all the seeds' tables."""
    ours, theirs = (
        Answer(*map(np.hstack, zip(*side, strict=True))) for side in zip(*pairs, strict=True)
    )
    assert np.sqrt(np.mean(((ours.mean - theirs.mean) / theirs.error) ** 2)) < gap
    assert errors[0] < scipy.stats.gmean(ours.error / theirs.error) < errors[1]
    if not np.isnan(theirs.width).any():
        assert 0.9 < scipy.stats.gmean(ours.width / theirs.width) < 1.25


def groups(count, number):
    codes = np.arange(count) % number
    labels = pd.DataFrame({"group": np.array(list("abcdef"))[codes]})
    return labels, codes


@ROWS
def test_no_signal_gives_the_mean_and_its_interval(count):
    """The fit is not told that the columns are idle. That may cost it ten effective numbers."""

    def pair(rng):
        x, new, y = rng.uniform(size=(count, 2)), rng.uniform(size=(50, 2)), rng.normal(size=count)
        textbook = least_squares(np.ones((count, 1)), y, np.ones((50, 1)))
        return answer_of(MPSRegressor().fit(x, y), new), textbook

    assert_agree(map(pair, map(np.random.default_rng, SEEDS)), errors=(0.9, 10**0.5), gap=10**0.5)


@ROWS
@pytest.mark.parametrize("means", [(10, 12), (10, 13, 11, 16)], ids=["two groups", "one-way"])
def test_groups_get_their_means_and_standard_errors(count, means):
    def pair(rng):
        x, codes = groups(count, len(means))
        y, indicators = rng.normal(np.take(means, codes)), np.eye(len(means))
        textbook = least_squares(indicators[codes], y, indicators)
        return answer_of(MPSRegressor().fit(x, y), x[: len(means)]), textbook

    assert_agree(map(pair, map(np.random.default_rng, SEEDS)))


@pytest.mark.parametrize("count", [16, 32])
def test_a_replicated_factorial_gets_its_effects_and_converges(count):
    """The fit is not told that the effects add up. Four interactions would cost a root of 2."""

    def pair(rng):
        x = np.array([[run >> bit & 1 for bit in range(3)] for run in range(count)], float)
        y, design = rng.normal(x @ [4, -3, 2]), np.c_[np.ones(count), x]
        return answer_of(MPSRegressor().fit(x, y), x[:8]), least_squares(design, y, design[:8])

    assert_agree(map(pair, map(np.random.default_rng, SEEDS)), errors=(0.9, 2), gap=1)


@ROWS
def test_a_line_gets_least_squares(count):
    """Not being told that it is a line may cost ten effective numbers for its two."""

    def pair(rng):
        x, new = rng.uniform(0, 10, count), np.linspace(1, 9, 9)
        y = rng.normal(2 * x - 5)
        textbook = least_squares(np.c_[x**0, x], y, np.c_[new**0, new])
        return answer_of(MPSRegressor().fit(x[:, None], y), new[:, None]), textbook

    assert_agree(map(pair, map(np.random.default_rng, SEEDS)), errors=(0.9, 5**0.5), gap=1)


@ROWS
def test_a_two_by_two_table_gets_its_proportions(count):
    """Agresti and Coull's estimate has a standard error even where a cell is empty."""

    def pair(rng):
        x, codes = groups(count, 2)
        y = rng.random(count) < np.take([0.25, 0.7], codes)
        shares = (np.bincount(codes, y) + 1) / (count / 2 + 2)
        textbook = Answer(shares, np.sqrt(shares * (1 - shares) / (count / 2 + 2)))
        return answer_of(MPSClassifier().fit(x, y), x[:2]), textbook

    assert_agree(map(pair, map(np.random.default_rng, SEEDS)))


@ROWS
def test_a_poisson_rate_is_the_events_over_the_exposure(count):
    def pair(rng):
        (x, codes), years = groups(count, 2), rng.uniform(0.5, 3, count)
        y = rng.poisson(years * np.take([1.5, 4], codes))
        events, exposures = np.bincount(codes, y), np.bincount(codes, years)
        textbook = Answer(events / exposures, np.sqrt(events) / exposures)
        return answer_of(MPSRegressor().fit(x, y, exposure=years), x[:2], exposure=1), textbook

    assert_agree(map(pair, map(np.random.default_rng, SEEDS)))


@pytest.mark.parametrize("count", [40, 400])
@pytest.mark.parametrize("shape", [1.0, 2.0])
def test_two_censored_arms_agree_with_kaplan_and_meier(count, shape):
    gaps, times = [], np.array([1.5, 3.0, 4.5])
    for rng in map(np.random.default_rng, SEEDS):
        x, codes = groups(count, 2)
        lives, ends = np.take([3, 6], codes) * rng.weibull(shape, count), rng.uniform(2, 10, count)
        y, censored = np.minimum(lives, ends), lives > ends
        posterior = MPSRegressor().fit(x, y, censored=censored).posterior_
        for arm in (0, 1):
            rows = scipy.stats.CensoredData.right_censored(y[codes == arm], censored[codes == arm])
            textbook = scipy.stats.ecdf(rows).sf.evaluate(times)
            ours = 1 - posterior.predict(x.iloc[[arm] * 3]).cdf(times)
            # A binomial's error, which is no more than Greenwood's.
            gaps += list((ours - textbook) / np.sqrt(ours * (1 - ours) / (count / 2)))
    assert np.sqrt(np.mean(np.square(gaps))) < 1
