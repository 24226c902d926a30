import dataclasses
import json
import math

import numpy as np
import pytest
import scipy.stats

from tngp import data
from tngp.inference import compare, fit, load, sample_prior
from tngp.inference._limit.compare import Sweep, plan_jobs
from tngp.inference._posterior.mixing import rhat_and_ess
from tngp.inference._samplers.runner import Schedule
from tngp.models import Gaussian, PureMPS
from tngp.plots import plot_elbo, plot_errors, plot_gap, plot_posteriors
from tngp.plots._text import comparison_footnotes, comparison_table

MODEL, ROWS = PureMPS(3, 2, amplitude=1.5, likelihood=Gaussian(0.2)), data.curve()
unconverged = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")


def test_the_gap_matches_the_reference_and_shrinks_with_width(cases):
    case = cases["PureMPS-open"]
    result = compare(
        case.model, case.x_train, case.y_train, (2, 32), x_test=case.x_test, progress=False
    )
    narrow, wide = result.fits
    expected = np.mean(abs(np.subtract(case.finite["mean"], case.gp["mean"])) / case.gp["std"])
    assert abs(narrow.mean_gap - expected) < 4 * np.hypot(narrow.mean_gap_error, 0.005)
    assert wide.mean_gap < narrow.mean_gap - 3 * np.hypot(
        wide.mean_gap_error, narrow.mean_gap_error
    )
    assert "approaches its GP" in result.verdict()
    assert json.loads(json.dumps(result.summary()))["gp"] == {"rmse": None, "nll": None}
    assert len(plot_posteriors(result).axes) == 2
    drawn = plot_gap(result).axes[0].containers[0].lines[0].get_ydata()
    assert list(drawn) == [narrow.mean_gap, wide.mean_gap]


@unconverged
def test_the_monte_carlo_error_is_the_spread_over_seeds():
    options = {"x_test": ROWS.x_test, "num_warmup": 30, "num_samples": 100, "progress": False}
    fits = [compare(MODEL, ROWS.x, ROWS.y, [3], seed=seed, **options).fits[0] for seed in range(24)]
    ratio = np.std([f.mean_gap for f in fits], ddof=1) / np.mean([f.mean_gap_error for f in fits])
    assert abs(np.log(ratio)) < 4 / np.sqrt(2 * 23)


@unconverged
def test_rows_are_held_out_and_failures_reach_the_verdict():
    result = compare(MODEL, ROWS.x, ROWS.y, [2], num_samples=10, progress=False)
    assert len(result.x_test) == 2
    assert not np.isin(result.x_test, result.gp.x).any()
    assert "did not converge" in result.verdict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widths": []}, "Expected some widths"),
        ({"widths": [2, 0]}, "width must be a whole number"),
        ({"widths": [2, 10**6]}, "GiB of memory"),
        ({"methods": ["gp"]}, "Each method must be one of"),
        ({"x_test": np.ones((2, 2))}, "1 columns in x_test, but got 2"),
    ],
)
def test_a_bad_request_is_refused_before_any_fit(options, message, capsys):
    with pytest.raises(ValueError, match=message):
        compare(MODEL, ROWS.x, ROWS.y, **options)
    assert capsys.readouterr().err == ""


@unconverged
def test_the_elbos_plot_shows_its_trace_and_verdict():
    problem = PureMPS(2, 2), [0.1, 0.9], [0.0, 1.0]
    posterior = fit(*problem, "svi", num_steps=50, num_samples=10, progress=False)
    (panel,) = plot_elbo(posterior).axes
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), posterior.diagnostics.elbo)
    assert panel.get_title() == "width 2, not settled"
    with pytest.raises(ValueError, match='method="svi"'):
        plot_elbo(fit(*problem, "gp"))


@unconverged
def test_noise_is_seldom_called_a_gap():
    """With one site, the network is its GP."""
    model, options = PureMPS(1, 2, likelihood=Gaussian(0.2)), {"num_warmup": 0, "num_samples": 30}
    options |= {"x_test": ROWS.x_test, "progress": False}
    results = [compare(model, ROWS.x, ROWS.y, [2], seed=seed, **options) for seed in range(100)]
    false_gaps = sum(result.fits[0].distinguishable for result in results)
    assert false_gaps <= scipy.stats.binom(100, 0.01).ppf(0.999)
    result = next(result for result in results if not result.fits[0].distinguishable)
    phrase = "not distinguishable from the GP"
    assert phrase in result.verdict()
    assert "†" in comparison_table(result)[-1][2]
    assert phrase in comparison_footnotes(result)[0]
    assert phrase in plot_posteriors(result).axes[0].get_title()
    assert phrase in [text.get_text() for text in plot_gap(result).axes[0].get_legend().texts]
    assert result.slope is None


@pytest.mark.slow
@pytest.mark.exhaustive
def test_auto_crosses_to_the_kernel_and_the_slope_is_the_predicted_one():
    model = PureMPS(3, 2, boundary="open", amplitude=1.5, likelihood=Gaussian(0.1))
    result = compare(model, ROWS.x, ROWS.y, [4, 256, 512, 1024], x_test=ROWS.x_test, progress=False)
    jobs = plan_jobs(model, ROWS.x, Sweep([4, 256], ["auto", "kernel"], Schedule(4, 1, 1000)))
    assert [job.requests for job in jobs] == [("auto",), ("kernel",), ("auto", "kernel")]
    assert [fit.method for fit in result.fits] == ["gibbs", "kernel", "kernel", "kernel"]
    assert result.predicted_slope == -1
    assert abs(result.slope.value + 1) < 4 * result.slope.error < 0.4
    assert "At width 1,024 (kernel)" in result.verdict()
    assert f"{result.slope.value:.2f} ± {result.slope.error:.2f}" in result.verdict()


@unconverged
@pytest.mark.slow
def test_where_a_narrow_chain_wins_the_verdict_opens_with_it_and_quotes_no_slope():
    rows = data.low_rank(6, 2, 120)
    model = PureMPS(6, 1, boundary="open", amplitude=3.0, likelihood=Gaussian(0.1))
    held = {"x_test": rows.x_test, "y_test": rows.y_test, "num_samples": 150, "num_warmup": 100}
    result = compare(model, rows.x, rows.y, [1, 2, 4], progress=False, **held)
    one, two, four = result.fits
    gp = result.summary()["gp"]
    assert two.rmse < gp["rmse"] < one.rmse
    assert result.best_width == min((two, four), key=lambda fit: fit.nll).width
    assert result.verdict().startswith(f"Width {result.best_width} predicts best")
    assert f"is {gp['nll'] - min(two.nll, four.nll):#.2g} ± " in result.verdict()
    assert result.slope is None
    assert "approaches" not in result.verdict()
    assert one.effective_ranks == pytest.approx([1] * 5)
    assert 1 < max(two.effective_ranks) <= 2
    assert max(four.effective_ranks) < 3
    drawn = plot_errors(result).axes[0].lines[0].get_ydata()
    assert list(drawn) == [fit.rmse for fit in result.fits]
    assert compare(model, rows.x, rows.y, [1], progress=False, **held).best_width == math.inf


@pytest.mark.slow
@unconverged
def test_many_rows_are_compared_with_an_approximate_gp_that_says_so(tmp_path):
    rows, noise = data.low_rank(3, 2, 6000), 0.1
    model = PureMPS(3, 2, boundary="open", likelihood=Gaussian(noise))
    held = {"x_test": rows.x_test, "y_test": rows.y_test, "num_samples": 20, "num_warmup": 20}
    result = compare(model, rows.x, rows.y, [2], progress=False, **held)
    assert result.gp_is_approximate
    assert "the GP is approximated" in result.verdict()
    # This kernel has eight features, so Bayesian linear regression gives its exact GP.
    design, at_test = (
        np.einsum("ni,nj,nk->nijk", *model.feature_map(x).swapaxes(0, 1)).reshape(-1, 8)
        for x in (rows.x, rows.x_test)
    )
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(8))
    std = np.sqrt(np.vecdot(at_test @ covariance, at_test))
    result.gp.save(tmp_path / "gp.nc")
    found = load(tmp_path / "gp.nc").predict(rows.x_test)
    assert (
        abs((found.mean - at_test @ covariance @ design.T @ rows.y / noise**2) / std).max() < 0.05
    )
    np.testing.assert_allclose(found.std, std, rtol=0.05)


@pytest.mark.arviz
def test_elpd_loo_matches_refits_without_each_row(cases):
    case = cases["PureMPS-open"]
    model = dataclasses.replace(case.model, likelihood=Gaussian(1.0))
    f = sample_prior(model, case.x_train, 400_000)
    densities = scipy.stats.norm(f, 1.0).pdf(case.y_train)
    everything = densities.prod(1, keepdims=True)
    terms = np.log(everything.mean() / (everything / densities).mean(0))
    rows = case.x_train, case.y_train
    (ours,) = compare(model, *rows, [2], x_test=case.x_test, progress=False).fits
    ratios = np.exp(-ours.posterior._pointwise_log_likelihood()).reshape(4, 1000, 4)
    errors = ratios.std((0, 1)) / ratios.mean((0, 1)) / np.sqrt(rhat_and_ess(ratios)[1])
    assert abs(ours.elpd_loo - terms.sum()) < 4 * errors.sum() < 0.5
    assert ours.elpd_loo_error == pytest.approx(2 * terms.std(), rel=0.2)
