import json

import numpy as np
import pytest

from tngp import data
from tngp.inference import compare, fit
from tngp.models import Gaussian, PureMPS
from tngp.plots import plot_elbo, plot_gap, plot_posteriors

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
    assert not np.isin(result.x_test, result.gp._x).any()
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
