import warnings

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats

from tngp import models
from tngp.inference import fit, prior_predictive

with warnings.catch_warnings(action="ignore"):
    import arviz as az

pytestmark = [
    pytest.mark.arviz,
    pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]
X = np.linspace(0, 1, 12)
LIKELIHOODS = [
    *(models.Gaussian(), models.StudentT(), models.Heteroscedastic(), models.Bernoulli()),
    *(models.Categorical(3), models.Poisson(), models.NegativeBinomial(), models.Hurdle()),
    models.Ordinal(3),
]


def test_the_draws_follow_the_prior():
    model = models.PureMPS(1, 1, amplitude=dist.LogNormal(), likelihood=models.Gaussian())
    found = prior_predictive(model, [0.0], num_samples=4000)
    f, amplitude, noise = (
        found["prior"][n].values.ravel() for n in ("f", "amplitude", "noise_std")
    )
    errors = (found["prior_predictive"]["y"].values.ravel() - f) / noise
    for values in (f / amplitude, np.log(amplitude), errors):
        assert scipy.stats.kstest(values, "norm").pvalue > 1e-3
    assert scipy.stats.kstest(noise, "halfnorm").pvalue > 1e-3


def test_an_exposure_multiplies_the_counts():
    model = models.PureMPS(1, 1, amplitude=1e-6, likelihood=models.Poisson(2.0))
    counts = prior_predictive(model, [0.0, 1.0], exposure=[1, 50])["prior_predictive"]["y"][0]
    assert (abs(counts.mean("draw") - [2, 100]) < 4 * np.sqrt(np.array([2, 100]) / 500)).all()


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=lambda each: type(each).__name__)
def test_each_likelihood_can_fit_what_it_simulates(likelihood):
    model = models.PureMPS(2, 2, likelihood=likelihood)
    simulated = prior_predictive(model, X, num_samples=20)["prior_predictive"]["y"]
    assert simulated.sizes == {"chain": 1, "draw": 20, "row": 12}
    options = {"num_chains": 2, "num_warmup": 3, "num_samples": 5, "progress": False}
    exported = fit(model, X, simulated.values[0, 0], **options).to_arviz()
    assert set(exported["prior"].data_vars) == set(exported["posterior"].data_vars)
    assert exported["prior_predictive"]["y"].dtype == exported["observed_data"]["y"].dtype


@pytest.mark.parametrize("method", ["gibbs", "gp"])
def test_arviz_draws_both_checks(method):
    model, y = models.PureMPS(2, 2), np.sin(3 * X)
    exported = fit(model, X, y, method, num_warmup=20, num_samples=30, progress=False).to_arviz()
    for data, group in [
        (prior_predictive(model, X, y), "prior"),
        (exported, "prior"),
        (exported, "posterior"),
    ]:
        if hasattr(az, "plot_ppc_dist"):
            az.plot_ppc_dist(data, group=f"{group}_predictive", num_samples=10)
        else:
            az.plot_ppc(data, group=group, num_pp_samples=10)
        assert len(plt.gcf().axes[0].lines) >= 10
        plt.close("all")
