"""The choice of a width, and the finite chain, on tables whose truth is known."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest

from tngp.inference import explain, load
from tngp.inference._gp.sparse import SparseGP
from tngp.inference._samplers.runner import Execution
from tngp.inference._tabular import judge, pipeline
from tngp.inference._tabular.finite import folds, order, width
from tngp.inference._tabular.finite.posterior import FENCE, ChainTablePosterior, fenced
from tngp.inference._tabular.preparation.draft import Settings, draft
from tngp.inference.estimator import MPSClassifier, MPSRegressor
from tngp.models._likelihoods.base import Latent, Normals
from tngp.plots import plot_widths
from tngp.plots._tables import setting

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
    (best,) = [t for t in posterior.widths if t.width == chosen.bond_dim_ and not t.is_averaged]
    assert best.num_rows == 400
    ratio = np.exp(-best.gain / 2)
    assert f"Bond {best.width} was chosen" in setting(posterior)
    assert f"errors were {ratio:.3g} ± " in setting(posterior)
    assert ratio in plot_widths(posterior).axes[0].lines[0].get_ydata()


def test_a_target_of_full_rank_keeps_the_limit_exactly():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 5))
    covariance = np.exp(-((x[:, None] - x) ** 2).sum(-1) / 0.8) + 0.02**2 * np.eye(300)
    y = rng.multivariate_normal(np.zeros(300), covariance, method="cholesky")
    default, limit = (MPSRegressor(bond).fit(x, y) for bond in (None, math.inf))
    assert default.posterior_.method == "gp"
    assert "The limit GP was kept" in setting(default.posterior_)
    np.testing.assert_array_equal(default.predict(x / 2), limit.predict(x / 2))


@pytest.mark.arviz
def test_an_average_lies_halfway_and_is_stored_and_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(width, "_WIDTHS", (3,))
    monkeypatch.setattr(width._Trial, "best", property(lambda t: t.gains[1]._replace(gain=9.0)))
    (x, y, _), new = screen(150, 1), screen(6, 2)[0]
    model, limit = MPSRegressor(num_samples=64, likelihood="normal"), MPSRegressor(math.inf)
    posterior = dataclasses.replace(model.fit(x, y).posterior_, _fence=None)
    rows, mean = posterior._as_inputs(new), posterior.predict(new).mean
    alone = posterior._table.likelihood._explained(posterior._function(rows).mean((0, 1)))
    other = limit.set_params(likelihood="normal").fit(x, y).predict(new)
    np.testing.assert_allclose(mean, (alone + other) / 2, atol=1e-6)
    parts = ChainTablePosterior._latent(posterior, rows), posterior._limit._latent(rows)
    stds = np.mean([np.sqrt(part.pooled()[1]) for part in parts], 0)
    np.testing.assert_allclose(posterior._latent(rows).pooled()[1], stds**2)
    np.testing.assert_allclose(posterior._traced(rows)[1], stds**2, rtol=1e-2)
    draws, band = np.concatenate(posterior.sample(new)), posterior.predict(new).std
    assert (abs(draws.mean(0) - mean) < 4 * band / len(draws) ** 0.5).all()
    np.testing.assert_allclose(draws.std(0), band, rtol=4 / (2 * len(draws)) ** 0.5)
    result = explain(posterior)
    np.testing.assert_allclose(result.baseline + result.shapley(new).sum(1), mean, atol=1e-6)
    assert "averaged with the limit was chosen" in setting(posterior)
    posterior.save(tmp_path / "m.nc")
    np.testing.assert_array_equal(load(tmp_path / "m.nc").predict(new).mean, mean)
    with pytest.raises(ValueError, match="predicts from its training rows"):
        model.save(tmp_path / "m.nc", rows=False)


@pytest.mark.slow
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
        min(unseen.std.mean(), chosen.posterior_.predict(x.assign(q=None)).std.mean()) > 4 * usual
    )


@pytest.mark.slow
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


def test_no_single_wild_draw_decides_a_prediction():
    f = np.random.default_rng(0).normal(size=(256, 1000))
    np.testing.assert_array_equal(fenced(f, FENCE), f)
    f[7] = 1e9
    assert abs(fenced(f, FENCE).mean(0)).max() < 0.3


@pytest.mark.slow
def test_a_small_noisy_screen_gets_a_chain_that_is_nearer_the_truth():
    (x, _, truth), (new, _, fresh) = screen(150, 1), screen(2000, 2)
    y = truth + np.random.default_rng(0).normal(0, 0.5, 150)
    chosen, limit = (MPSRegressor(bond).fit(x, y) for bond in (None, math.inf))
    assert rmse(chosen, new, fresh) < 0.9 * rmse(limit, new, fresh)


def test_a_fold_of_the_limit_forgets_its_held_rows(x64):
    x, y, _ = screen(150, 1)
    drafted, fit, *_ = pipeline.tune(draft(x, y, Settings(likelihood="normal")), False)
    held = width.make_folds(150)[0].held

    def marginals(fit):
        return width._Contest(drafted, fit, Execution())._without(0).means

    # Start from a kernel that has seen wild targets at the held rows.
    wild = fit.rows.y.copy()
    wild[held] += np.random.default_rng(0).normal(0, 2 * y.std(), len(held))
    misled = fit.on(fit.rows._replace(y=wild))
    misled = misled.maximised(misled.partition(150), 40, 0.1)[0]
    stale = SparseGP.local(
        misled.kernel,
        (rest := misled.select(np.setdiff1d(range(150), held))).rows.x,
        *rest.sites,
        rest.partition(150),
    ).means(fit.rows.x[held])
    assert abs(marginals(misled) - marginals(fit)).mean() < abs(stale - marginals(fit)).mean() / 2


def test_being_sure_of_exact_zeros_does_not_outweigh_all_other_rows(x64):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(400, 1))
    y = (10 * x[:, 0] - 3 + rng.normal(0, 0.5, 400)).clip(0)
    fit = pipeline.untuned(draft(x, y, Settings()))
    transform, truth = fit.observed.likelihood.transform, 10 * fit.rows.x[:, 0] - 3
    marginals = Normals(transform.apply(truth.clip(-0.02))[None], np.full((1, 400), 1e-9))
    scores = judge.row_scores(folds.with_marginals(fit, marginals))
    # It may count for as much as errors that are a hundred times smaller.
    assert 0 < np.median(scores[truth > 2]) - np.median(scores[truth < -2]) < np.log(100)


def test_a_limit_that_is_far_too_unsure_leaves_the_average_its_noise(x64):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(150, 2))
    y = rng.normal(10 * x[:, 0] - 5, 0.05 + x[:, 1])
    drafted, fit, *_ = pipeline.tune(draft(x, y, Settings(bond_dim=2)), False)
    _, chain, runs, _ = width.given_width(drafted, fit, Execution())
    alone, latent = folds.held_out(chain, runs)
    unsure = Latent(latent.pooled()[0][None], np.full((1, 150), 100.0), np.ones((1, 1)), {})
    average = folds.held_out(chain, runs, unsure)[0]
    sizes = [fit.calibrated()._at(fit.rows.x, fit.left_out.means[0]) for fit in (average, alone)]
    assert np.ptp(sizes[1]._sizes) > 0.5
    np.testing.assert_allclose(sizes[0]._sizes, sizes[1]._sizes, rtol=1e-3)
    np.testing.assert_allclose(sizes[0].shape, sizes[1].shape, atol=1e-3)


def test_a_given_bond_takes_the_scale_that_is_best_over_all_folds(x64, monkeypatch):
    """The last fold alone shows that the chain on the log overshoots."""

    def run(contest, chain, *rest):
        found = original(contest, chain, *rest)
        if chain.fit.observed.likelihood.transform.name:
            found[-1].f[:, :5] += 5 * chain.fit.observed.likelihood._unit
        return found

    rng, original = np.random.default_rng(0), width._Contest.run
    x = rng.uniform(size=(150, 2))
    drafted, fit, *_ = pipeline.tune(draft(x, rng.lognormal(3 * x.sum(1), 0.2), Settings(2)), False)
    names = []
    for method in (original, run):
        monkeypatch.setattr(width._Contest, "run", method)
        chain = width.given_width(drafted, fit, Execution()).chain
        names.append(chain.fit.observed.likelihood.transform.name)
    assert names == ["log", ""]
