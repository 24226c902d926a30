import tracemalloc

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
from typer.testing import CliRunner

from tngp.cli import app
from tngp.inference import check_limit, sample_prior
from tngp.inference._limit import check as _check
from tngp.inference._posterior import prior
from tngp.models import CosineSineFeatures, MPSHiddenNetwork, PureMPS
from tngp.plots import plot_distance, plot_kernels, plot_qq

X = np.random.default_rng(0).uniform(size=(8, 5))
OPEN = PureMPS(5, 10_000, boundary="open")


def rejections(model, num_seeds=200):
    return sum(not check_limit(model, X, seed=seed).passed for seed in range(num_seeds))


@pytest.mark.parametrize(
    "model",
    [OPEN.limit_kernel(), pytest.param(OPEN, marks=[pytest.mark.slow, pytest.mark.exhaustive])],
)
def test_gp_draws_and_a_very_wide_chain_are_rejected_at_the_stated_level(model):
    lowest, highest = scipy.stats.binom(200, 0.05).ppf([0.001, 0.999])
    assert lowest <= rejections(model) <= highest


@pytest.mark.parametrize(
    "num_seeds", [5, pytest.param(50, marks=[pytest.mark.slow, pytest.mark.exhaustive])]
)
@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_20_sites_with_bond_2_are_always_rejected(boundary, num_seeds):
    assert rejections(PureMPS(20, 2, boundary=boundary), num_seeds) == num_seeds


def planted(distort, rng):
    """Whether the test passes standard normal draws in 6 dimensions, after `distort`."""
    tester = _check._Tester(np.eye(6), 4000, 0.05)
    drawer = prior.batched(lambda count, rng: distort(rng.normal(size=(count, 6)), rng), 6)
    return tester.run(drawer, rng, None, None).passed


@pytest.mark.parametrize("kind", ["mean", "variance", "kurtosis"])
def test_the_stated_sensitivity_is_the_real_power(kind):
    size = getattr(_check.normality.sensitivity(4000, 6, 0.05), kind)
    first = np.eye(6)[0]
    distort = {
        "mean": lambda z, rng: z + size * first,
        "variance": lambda z, rng: z * np.sqrt(1 + size * first),
        "kurtosis": lambda z, rng: z * np.sqrt(rng.gamma(3 / size, size / 3, (len(z), 1))),
    }[kind]
    caught = sum(not planted(distort, np.random.default_rng(seed)) for seed in range(100))
    assert abs(caught - 80) < 4 * np.sqrt(100 * 0.8 * 0.2)


def test_normal_margins_that_are_not_jointly_normal_are_rejected():
    def same_size(z, rng):
        return np.sign(z) * abs(z[:, :1])

    assert not planted(same_size, np.random.default_rng(0))


def test_reported_errors_match_the_spread_over_seeds():
    checks = [check_limit(OPEN, X, [64], seed=seed).widths[0] for seed in range(30)]
    for name in ("kurtosis", "joint_excess"):
        values, errors = np.array([getattr(check, name) for check in checks]).T
        assert abs(np.log(values.std(ddof=1) / errors.mean())) < 4 / np.sqrt(58)
    kurtoses = [check.kurtosis.value for check in checks]
    assert abs(np.mean(kurtoses) - checks[0].exact_kurtosis) < 4 * scipy.stats.sem(kurtoses)
    for name in ("mean_error", "covariance_error"):
        squares = [np.divide(*getattr(check, name)) ** 2 for check in checks]
        assert abs(np.mean(squares) - 1) < 4 * scipy.stats.sem(squares)


@pytest.mark.parametrize("bond_dim", [2, 3, 9])
def test_wishart_chain_draws_like_the_weights(bond_dim):
    """At 4 rows these bonds take the direct, the Bartlett and the Cholesky branches."""
    model, x = PureMPS(5, bond_dim, boundary="open", amplitude=2.0), X[:4]
    weights = prior.draw_weights(model.weights(5), 20_000, np.random.default_rng(1))
    direct, chained = model.forward(weights, model.encode(x)), sample_prior(model, x, 20_000)
    for statistic in (lambda f: f[:, 0], lambda f: f[:, 1] * f[:, 2], lambda f: (f * f).sum(1)):
        assert scipy.stats.ks_2samp(statistic(direct), statistic(chained)).pvalue > 1e-3


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_784_sites_give_finite_draws(boundary):
    f = sample_prior(PureMPS(784, 4, boundary=boundary, feature_map=CosineSineFeatures()), X, 5)
    assert (np.isfinite(f) & (f != 0)).all()


def test_the_same_seed_scales_with_the_amplitude():
    one, two = (sample_prior(PureMPS(5, 3, amplitude=a), X, 4) for a in (1.0, 2.0))
    np.testing.assert_allclose(two, 2 * one)


def test_memory_is_bounded_in_the_number_of_draws():
    def peak(num_samples):
        tracemalloc.start()
        check_limit(PureMPS(5, 2).limit_kernel(), X, num_samples=num_samples)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_500_000) < 1_500_000 * 8 * 8 / 4


@pytest.mark.parametrize(
    "model", [PureMPS(5, 2, core_prior=dist.Laplace()), MPSHiddenNetwork(5, 2)]
)
def test_a_sweep_without_a_formula_shows_the_gap_shrinking(model):
    result = check_limit(model, X, [8, 2], num_samples=2000)
    narrow, wide = result.widths
    assert (narrow.width, narrow.exact_kurtosis) == (2, None)
    assert wide.joint_excess.value < narrow.joint_excess.value - 4 * narrow.joint_excess.error
    assert "differ from the GP's" in result.verdict()
    np.testing.assert_array_equal(plot_kernels(result).axes[1].images[0].get_array(), result.kernel)
    assert len(plot_qq(result).axes[0].lines) == 3
    assert plot_distance(result).axes[1].get_yscale() == "log"


def test_the_command(tmp_path):
    arguments = ["check", "--boundary", "open", "--widths", "2,100000", "--out", str(tmp_path)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "48.00" in result.stdout  # 3 (1 + 2 / 2)**4
    assert "from width 243." in result.stdout
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("data:image/png") == 3
    refused = CliRunner().invoke(app, ["check", "--widths", "1000000"])
    assert refused.exit_code == 2
    assert "GiB of memory" in refused.stderr
