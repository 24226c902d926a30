"""The choice of a width, and the finite chain, on tables whose truth is known."""

import math

import numpy as np
import pandas as pd
import pytest

from tngp.inference import explain, load
from tngp.inference._tables.finite import order, width
from tngp.inference._tables.finite.posterior import ChainTablePosterior
from tngp.inference._tables.limit import scale
from tngp.inference.estimator import MPSClassifier, MPSRegressor
from tngp.plots import plot_widths
from tngp.plots._table.text import setting

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
NOISE = 0.1


def screen(count, seed):
    """Three factors of twelve levels, whose effects multiply: a target of rank 2."""
    effects, rng = np.random.default_rng(0).normal(0.5, 1, (2, 3, 12)), np.random.default_rng(seed)
    codes = rng.integers(0, 12, (count, 3))
    truth = effects[:, np.arange(3), codes].prod(-1).sum(0)
    x = pd.DataFrame(np.array(list("abcdefghijkl"))[codes], columns=["p", "q", "r"])
    return x, truth + rng.normal(0, NOISE, count), truth


@pytest.fixture(scope="module")
def chosen():
    return MPSRegressor().fit(*screen(400, 1)[:2])


def rmse(model, x, truth):
    return np.sqrt(np.mean((model.predict(x) - truth) ** 2))


def test_a_low_rank_screen_gets_a_chain_that_is_far_better_and_calibrated(chosen):
    limit, (x, y, truth) = MPSRegressor(math.inf).fit(*screen(400, 1)[:2]), screen(2000, 2)
    assert (chosen.posterior_.method, limit.posterior_.widths) == ("gibbs", ())
    assert rmse(chosen, x, truth) < rmse(limit, x, truth) / 2
    lower, upper = chosen.posterior_.predict(x).interval(0.9)
    assert 0.85 < np.mean((lower < y) & (y < upper)) < 0.97
    assert chosen.noise_std_ == pytest.approx(NOISE, rel=0.5)


def test_the_choice_and_its_margin_are_told(chosen):
    posterior = chosen.posterior_
    fitted = posterior.widths[-1]
    assert (fitted.width, fitted.num_rows) == (chosen.bond_dim_, 400)
    ratio = np.exp(-fitted.gain / 2)
    assert f"Bond {fitted.width} " in setting(posterior)
    assert f"errors were {ratio:.3g} ± " in setting(posterior)
    assert any(ratio in line.get_ydata() for line in plot_widths(posterior).axes[0].lines)


def test_a_target_of_full_rank_keeps_the_limit_exactly():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 5))
    covariance = np.exp(-((x[:, None] - x) ** 2).sum(-1) / 0.8) + 0.02**2 * np.eye(300)
    y = rng.multivariate_normal(np.zeros(300), covariance, method="cholesky")
    default, limit = (MPSRegressor(bond).fit(x, y) for bond in (None, math.inf))
    assert default.posterior_.method == "gp"
    assert "The limit GP was kept" in setting(default.posterior_)
    np.testing.assert_array_equal(default.predict(x / 2), limit.predict(x / 2))


def stacked(monkeypatch, x, y, **settings):
    """With a weight of 0.3 on a chain of bond 3."""
    monkeypatch.setattr(width, "_BONDS", (3,))
    monkeypatch.setattr(width, "_WEIGHTS", np.array([0.3]))
    monkeypatch.setattr(width, "_LEAST_GAIN", -np.inf)
    return MPSRegressor(num_samples=64, **settings).fit(x, y)


def assert_one_distribution(posterior, new, path):
    prediction, draws = posterior.predict(new), np.concatenate(posterior.sample(new))
    assert (abs(draws.mean(0) - prediction.mean) < 4 * prediction.std / len(draws) ** 0.5).all()
    np.testing.assert_allclose(draws.std(0), prediction.std, rtol=4 / (2 * len(draws)) ** 0.5)
    rows = posterior.read_inputs(new)
    np.testing.assert_allclose(posterior.traced(rows), posterior.marginals(rows).pooled()[:2], 1e-2)
    posterior.save(path)
    np.testing.assert_array_equal(load(path).predict(new).mean, prediction.mean)
    with pytest.raises(ValueError, match="predicts from its training rows"):
        posterior.save(path, rows=False)


@pytest.mark.arviz
def test_a_stack_is_the_weighted_mean_of_its_parts(monkeypatch, tmp_path):
    (x, y, _), new = screen(150, 1), screen(6, 2)[0]
    posterior = stacked(monkeypatch, x, y, likelihood="normal").posterior_
    rows, mean = posterior.read_inputs(new), posterior.predict(new).mean
    alone = posterior.table.likelihood.to_explained_scale(posterior.evaluate(rows).mean((0, 1)))
    other = MPSRegressor(math.inf, likelihood="normal").fit(x, y).predict(new)
    np.testing.assert_allclose(mean, 0.3 * alone + 0.7 * other, atol=1e-6)
    parts = ChainTablePosterior.marginals(posterior, rows), posterior.limit.marginals(rows)
    stds = [0.3, 0.7] @ np.sqrt([part.pooled()[1] for part in parts])
    np.testing.assert_allclose(posterior.marginals(rows).pooled()[1], stds**2)
    result = explain(posterior)
    np.testing.assert_allclose(result.baseline + result.shapley(new).sum(1), mean, atol=1e-6)
    assert "stacked with the limit, at a weight of 0.3, was chosen" in setting(posterior)
    assert_one_distribution(posterior, new, tmp_path / "m.nc")


@pytest.mark.arviz
def test_a_limit_on_the_log_is_stacked_in_the_targets_units(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    x, new = rng.uniform(size=(150, 2)), rng.uniform(0.4, 0.9, (6, 2))
    y = rng.lognormal(3 * x.sum(1), 0.2)
    monkeypatch.setattr(scale, "choose", lambda candidates, _: len(candidates) - 1)
    posterior, limit = stacked(monkeypatch, x, y).posterior_, MPSRegressor(math.inf).fit(x, y)
    assert limit.likelihood_.endswith("log")
    draws = posterior.evaluate(posterior.read_inputs(new))
    alone = posterior.table.likelihood.to_explained_scale(draws.mean((0, 1)))
    expected = 0.3 * alone + 0.7 * limit.predict(new)
    np.testing.assert_allclose(posterior.predict(new).mean, expected, rtol=0.01)
    result = explain(posterior)
    assert result.scale == "log of y"
    assert any("the limit GP, which has 70%" in note for note in result.notes)
    assert_one_distribution(posterior, new, tmp_path / "m.nc")


def test_the_weight_is_that_of_least_squares_on_the_folds(monkeypatch):
    """The chain is made to err against the limit by four times as much, so a fifth is exact."""

    def opposed(chain, folds):
        errors = fold_errors(chain, folds)
        targets = errors.observed.first_pseudo_observations().means
        of_limit = np.concatenate([parts[fold.number].means for fold in folds], -1)
        means = targets - 4 * (of_limit - targets)
        return errors._replace(marginals=errors.marginals._replace(means=means))

    def recorded(limit, fold):
        parts[fold.number] = without(limit, fold)
        return parts[fold.number]

    parts, fold_errors, without = {}, width.fold_errors, width._limit_without
    monkeypatch.setattr(width, "fold_errors", opposed)
    monkeypatch.setattr(width, "_limit_without", recorded)
    monkeypatch.setattr(width, "_BONDS", (3,))
    model = MPSRegressor(likelihood="normal", num_samples=4).fit(*screen(150, 1)[:2])
    assert model.posterior_.widths[-1].weight == 0.2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_classes_of_low_rank_get_a_chain():
    (x, y, _), (new, fresh, _) = screen(900, 1), screen(2000, 2)
    chosen, limit = (MPSClassifier(bond).fit(x, y > 0) for bond in (None, math.inf))
    assert chosen.posterior_.method == "gibbs"
    ours, theirs = (m.posterior_.predict(new).log_density(fresh > 0) for m in (chosen, limit))
    assert np.mean(ours - theirs) > 2 * np.std(ours - theirs) / len(new) ** 0.5


def test_an_unseen_or_missing_level_gets_a_wider_band(chosen):
    x = screen(200, 3)[0]
    usual = chosen.posterior_.predict(x).std.mean()
    with pytest.warns(UserWarning, match="did not see"):
        unseen = chosen.posterior_.predict(x.assign(q="z"))
    assert (
        min(unseen.std.mean(), chosen.posterior_.predict(x.assign(q=None)).std.mean()) > 2 * usual
    )


@pytest.mark.slow
@pytest.mark.exhaustive
def test_columns_that_interact_become_neighbours_however_they_are_shuffled():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(250, 6)), columns=list("abcdef"))
    y = x.a * x.d + 2 * x.b * x.f + 3 * x.c * x.e + rng.normal(0, NOISE, 250)
    first, second = (
        MPSRegressor(5, num_warmup=80, num_samples=32).fit(x[list(names)], y)
        for names in ("abcdef", "fcadbe")
    )
    for model in (first, second):
        sites = "".join(model.posterior_.site_columns)
        assert {frozenset(sites[i : i + 2]) for i in (0, 2, 4)} == {
            *map(frozenset, ["ad", "bf", "ce"])
        }
    assert rmse(first, x, second.predict(x)) < y.std() / 15
    result = explain(second.posterior_)
    np.testing.assert_allclose(
        result.baseline + result.shapley(x[:5]).sum(1), second.predict(x[:5]), atol=0.02
    )
    assert set(result.interactions.loc[0, ["first", "second"]]) == {"c", "e"}
    np.testing.assert_allclose(
        result.importance.loc[list("abc"), "total"], np.array([1, 4, 9]) / 14, atol=0.1
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_shuffled_path_of_interactions_is_put_back_in_order(seed):
    rng = np.random.default_rng(seed)
    links, shuffle = np.diag(rng.uniform(0.1, 1, 11), 1), rng.permutation(12)
    found = shuffle[order._arranged((links + links.T)[np.ix_(shuffle, shuffle)], np.ones(12))]
    assert (abs(np.diff(found)) == 1).all()


@pytest.mark.slow
def test_a_small_noisy_screen_gets_a_chain_that_is_nearer_the_truth():
    (x, _, truth), (new, _, fresh) = screen(150, 1), screen(2000, 2)
    y = truth + np.random.default_rng(0).normal(0, 0.5, 150)
    chosen, limit = (MPSRegressor(bond).fit(x, y) for bond in (None, math.inf))
    assert rmse(chosen, new, fresh) < 0.9 * rmse(limit, new, fresh)
