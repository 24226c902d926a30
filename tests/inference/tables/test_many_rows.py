"""What takes over where a table is large: minibatches, and longer blocks."""

import dataclasses
import math

import numpy as np
import pytest
import scipy.special

from tngp.inference import load
from tngp.inference._gp.sparse import SparseGP
from tngp.inference._tables import budget, pipeline
from tngp.inference._tables.finite import chain, width
from tngp.inference._tables.finite.folds import Stage
from tngp.inference._tables.limit.search import search, search_from_smooth
from tngp.inference._tables.preparation.prepare import Settings, prepare
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_blocks(monkeypatch):
    """A few hundred rows are then a large table."""
    monkeypatch.setattr(budget, "_SEARCH_BLOCKS", (200,))
    monkeypatch.setattr(budget, "_FINAL_BLOCKS", ((50, 80),))


@pytest.mark.parametrize(("frequency", "blocks_grow"), [(2, False), (25, True)])
def test_blocks_grow_only_for_detail_that_inducing_rows_miss(
    rng, small_blocks, frequency, blocks_grow
):
    x = rng.uniform(size=(600, 2))
    y = np.sin(frequency * x).prod(1) + rng.normal(0, 0.02, 600)
    blocks = MPSRegressor(math.inf, likelihood="normal").fit(x, y).posterior_.blocks
    assert (np.bincount(blocks.partition.blocks).max() > 50) == blocks_grow


@pytest.mark.parametrize(("count", "in_batches"), [(900, False), (30_000, True)])
def test_sweeps_give_way_to_minibatches_only_on_many_rows(rng, count, in_batches):
    x = rng.uniform(size=(count, 8))
    table = prepare(x, rng.normal(x.sum(1)), Settings(num_features=12))
    own = chain.Chain.of(table, pipeline.untuned(table))
    assert {stage.in_batches for stage in width._affordable_stages(own, table)} == {in_batches}


@pytest.mark.slow
@pytest.mark.arviz
@pytest.mark.exhaustive
def test_many_classes_share_a_chain_that_is_near_the_truth(rng, monkeypatch, tmp_path):
    monkeypatch.setattr(chain, "_MOST_SWEPT_VALUES", 0)
    x = rng.uniform(-1, 1, (1500, 3))
    logs = 4 * np.c_[x[:, 0] * x[:, 1], x[:, 2], -x[:, 2], x[:, 0]]
    y, truth = rng.gumbel(logs).argmax(1), scipy.special.softmax(logs, 1)[1000:]
    model = MPSClassifier(4, num_chains=2, num_samples=6, minutes=0.2).fit(x[:1000], y[:1000])
    assert model.posterior_.method == "sgld"
    found = model.predict_proba(x[1000:])
    assert abs(found - truth).mean() < abs(truth.mean(0) - truth).mean() / 4
    model.save(tmp_path / "m.nc")
    np.testing.assert_allclose(load(tmp_path / "m.nc").predict(x[1000:]).probabilities, found)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["weights", "censored", "exposure", "hurdle", "ordinal"])
def test_minibatches_read_each_kind_of_row(rng, monkeypatch, kind):
    monkeypatch.setattr(width, "_stages", lambda bond, _: [Stage(bond, 4, 8, in_batches=True)])
    x, extra = rng.uniform(size=(400, 2)), rng.uniform(0.2, 5, 400)
    truth = 1 + 3 * x[:, 0] * x[:, 1]
    noisy = truth + rng.normal(0, 0.3, 400)
    y, likelihood, record = {
        "weights": (truth + (noisy - truth) / extra**0.5, "normal", {"sample_weight": extra}),
        "censored": (np.minimum(noisy, extra), "normal", {"censored": noisy > extra}),
        "exposure": (rng.poisson(truth * extra), "counts", {"exposure": extra}),
        "hurdle": ((extra > 0.68) * rng.gamma(20, truth / 18), "hurdle", {}),
        "ordinal": (noisy.round(), "ordinal", {}),
    }[kind]
    model = MPSRegressor(3, likelihood=likelihood, num_chains=2).fit(x, y, **record)
    assert model.posterior_.method == "sgld"
    found = model.posterior_.predict(x, exposure=1.0 if kind == "exposure" else None).mean
    assert np.sqrt(np.mean((found - truth) ** 2)) < truth.std() / 3


def test_the_limit_is_not_judged_at_its_inducing_rows(rng, small_blocks, monkeypatch):
    held, without = [], width._limit_without

    def recorded(limit, fold):
        held.extend(limit.fit.rows.x[fold.held, 0])
        return without(limit, fold)

    monkeypatch.setattr(width, "_affordable_stages", lambda *_: [Stage(3, 2, 4)])
    monkeypatch.setattr(width, "_LEAST_GAIN", np.inf)
    monkeypatch.setattr(width, "_limit_without", recorded)
    x = rng.uniform(size=(400, 2))
    y = np.sin(6 * x).prod(1) + rng.normal(0, 0.1, 400)
    posterior = MPSRegressor(likelihood="normal").fit(x, y).posterior_
    inducing = posterior.x[posterior.blocks.inducing, 0]
    assert min(len(inducing), len(held)) > 20
    assert not np.isin(held, inducing).any()


def test_a_wild_marginal_at_an_inducing_row_does_not_move_its_site(rng, small_blocks, monkeypatch):
    x = rng.uniform(size=(400, 1))
    y = np.sin(6 * x[:, 0]) + 0.1 * rng.standard_t(3, 400)
    left_out = SparseGP.left_out

    def wild(gp, *kept):
        found = left_out(gp, *kept)
        found.means[:, gp.inducing] += 30
        return found

    usual = MPSRegressor(math.inf, likelihood="student-t").fit(x, y).predict(x)
    monkeypatch.setattr(SparseGP, "left_out", wild)
    found = MPSRegressor(math.inf, likelihood="student-t").fit(x, y).predict(x)
    np.testing.assert_allclose(found, usual, atol=0.01)


@pytest.mark.usefixtures("x64")
def test_a_second_search_takes_a_smooth_curve_back_from_the_rough_part(rng):
    x = rng.uniform(size=(400, 2))
    y = np.sin(5 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.05, 400)
    table = prepare(x, y, Settings(likelihood="normal"))
    fit = pipeline.untuned(table)
    rough = fit.kernel.hyperparameters._replace(lengthscale=np.full(2, 8.0), roughness=np.zeros(2))
    point = fit.prior.point(dataclasses.replace(fit.kernel, hyperparameters=rough))
    first = search(fit._replace(point=point), fit.one_block, 50)
    second = search_from_smooth(first, table.budget)
    assert second.evidence > first.evidence + 10
    assert search_from_smooth(second, table.budget).evidence >= second.evidence
