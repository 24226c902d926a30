import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.signal
import scipy.stats

from tngp import data
from tngp.inference import fit
from tngp.inference._posterior.arviz_export import smoothed_weights
from tngp.inference._posterior.mixing import rhat_and_ess, tail_ess
from tngp.inference._posterior.netcdf import as_bytes
from tngp.models import PureMPS

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import arviz as az

pytestmark = [
    pytest.mark.arviz,
    pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:Estimated shape parameter"),
]
ROWS = data.curve(20)


def fitted(method, **options):
    model = PureMPS(3, 4, amplitude=3.0)
    return fit(
        model, ROWS.x, ROWS.y, method, num_warmup=100, num_samples=250, progress=False, **options
    )


@pytest.mark.parametrize("method", ["nuts", "gibbs", "svi", "gp"])
def test_summary_loo_and_plots(method):
    posterior = fitted(method)
    exported = posterior.to_arviz()
    f, noise = exported["posterior"]["f"], exported["posterior"]["noise_std"]
    assert f.sizes == {"chain": 4, "draw": 250, "row": 20}
    np.testing.assert_array_equal(exported["observed_data"]["y"], ROWS.y)
    given = scipy.stats.norm(f, noise.values[..., None])
    np.testing.assert_allclose(exported["log_likelihood"]["y"], given.logpdf(ROWS.y))
    uniform = given.cdf(exported["posterior_predictive"]["y"]).ravel()
    assert scipy.stats.kstest(uniform, "uniform").pvalue > 1e-4
    assert len(az.summary(exported)) == 21
    loo, exact = az.loo(exported), fitted("gp").leave_one_out().sum()
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(exact, abs=2)
    az.plot_trace(exported, var_names=["noise_std"])
    az.plot_rank(exported, var_names=["noise_std"])
    assert ("energy" in exported["sample_stats"]) == (method == "nuts")  # Only a Hamiltonian.
    if method == "nuts":
        az.plot_energy(exported)
    plt.close("all")


def test_netcdf_export_opens_in_arviz(tmp_path):
    posterior = fitted("gibbs")
    (tmp_path / "fit.nc").write_bytes(as_bytes(posterior.arviz_groups(weights=True, shift=10.0)))
    opened = az.from_netcdf(tmp_path / "fit.nc")
    np.testing.assert_allclose(opened["posterior"]["f"], posterior.sample(ROWS.x) + 10)
    assert opened["sample_stats"]["core_norm"].dims == ("chain", "draw", "site")
    opened.close()


def test_one_chain_gives_a_summary_without_a_flood_of_warnings(recwarn, caplog):
    posterior = fitted("gibbs", num_chains=1)
    assert np.isfinite(posterior.diagnostics.rhat)
    assert len(az.summary(posterior.to_arviz())) == 21
    assert len(recwarn) + len(caplog.records) <= 2


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.9])
def test_rhat_and_ess_match_arviz(correlation):
    noise = np.random.default_rng(0).standard_t(3, size=(4, 501))
    values = scipy.signal.lfilter([1], [1, -correlation], noise).round(1) * [[1], [1], [1], [1.3]]
    rhat, ess = rhat_and_ess(values[..., None])
    assert rhat[0] == pytest.approx(float(az.rhat(values)), abs=1e-6)
    assert ess[0] == pytest.approx(float(az.ess(values)), rel=0.01)
    tails = az.ess(values, method="tail", prob=(0.05, 0.95))
    assert tail_ess(values[..., None])[0] == pytest.approx(float(tails), rel=0.02)


@pytest.mark.parametrize("shape", [0.2, 1.0])
def test_the_pareto_shape_of_ratios_with_a_known_tail(shape):
    log_ratios = shape * np.random.default_rng(0).exponential(size=(20, 4000))
    log_weights, found = smoothed_weights(log_ratios)
    assert abs(found.mean() - shape) < 4 * scipy.stats.sem(found) + 0.02  # Its prior pulls to 0.5.
    np.testing.assert_allclose(np.exp(log_weights).sum(1), 1)
    np.testing.assert_array_equal(log_weights.argmin(1), log_ratios.argmin(1))


@pytest.mark.arviz
def test_a_tail_that_cannot_be_fitted_is_marked_unreliable():
    usual = np.random.default_rng(0).normal(0, 0.5, 400)
    tied, heavy = np.minimum(usual, 0), np.r_[usual[1:], 5000]
    log_weights, pareto_k = smoothed_weights(np.array([usual, tied, heavy]))
    assert (pareto_k > 0.7).tolist() == [False, True, True]
    np.testing.assert_allclose(np.exp(log_weights).sum(1), 1)
