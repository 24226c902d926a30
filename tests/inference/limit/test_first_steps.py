"""What a newcomer tries first works, and what it prints can be believed."""

import dataclasses
import re
from pathlib import Path

import equinox as eqx
import numpy as np
import pytest
import scipy.special
from typer.testing import CliRunner

from tngp import data, models
from tngp.cli import app
from tngp.inference import compare, fit
from tngp.inference._limit.study import Architecture, toy_study
from tngp.inference._runtime.progress import Pace
from tngp.plots import plot_posteriors

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
ROWS = data.curve()
MODEL = models.PureMPS(3, 2, amplitude=1.5, likelihood=models.Gaussian(0.1))
SHORT = {"num_warmup": 50, "num_samples": 200, "progress": False}
MANUAL = (Path(__file__).parents[3] / "docs" / "models.md").read_text(encoding="utf-8")
(SCALES,) = [b for b in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "toy = {" in b]


@pytest.mark.parametrize("name", ["pure", "neural-kernel", "hidden", "cp", "tree"])
def test_the_manuals_scales_are_the_commands_and_follow_the_curve(name):
    names = {}
    exec(SCALES, names)
    model = names["toy"][name]
    assert eqx.tree_equal(model, toy_study("curve", Architecture(name, None)).problem.model)
    errors = fit(model, ROWS.x, ROWS.y, "gp").predict(ROWS.x_test).mean - ROWS.f_test
    assert np.sqrt(np.mean(errors**2)) < ROWS.f_test.std() / 2


def test_only_fits_that_converged_are_ranked():
    held = {"x_test": ROWS.x_test, "y_test": ROWS.y_test}
    result = compare(MODEL, ROWS.x, ROWS.y, [8], **held, **SHORT)
    (good,) = result.fits
    lucky = dataclasses.replace(good, width=3, log_densities=good.log_densities + 1)
    assert dataclasses.replace(result, fits=(good, lucky)).best_width == 3
    failed = dataclasses.replace(lucky, converged=False)
    assert dataclasses.replace(result, fits=(good, failed)).best_width == result.best_width
    assert "predicts best" not in dataclasses.replace(result, fits=(failed,)).verdict()


@pytest.mark.slow
def test_svi_is_the_guide_alone_unless_its_label_says_otherwise():
    result = compare(MODEL, ROWS.x, ROWS.y, [2], ["svi", "svi+sweeps"], x_test=ROWS.x_test, **SHORT)
    assert [each.method for each in result.fits] == ["svi", "svi+sweeps"]
    for num_sweeps, each in enumerate(result.fits):
        alone = fit(MODEL, ROWS.x, ROWS.y, "svi", num_sweeps=num_sweeps, **SHORT)
        np.testing.assert_array_equal(each.posterior.sample(ROWS.x), alone.sample(ROWS.x))


@pytest.mark.parametrize("model", ["hidden", "neural-kernel", "cp", "tree"])
def test_check_shows_the_approach_at_its_default_widths(model):
    printed = CliRunner().invoke(app, ["check", "--model", model, "--samples", "200"]).stdout
    verdicts = re.findall("(passed|rejected)$", printed, re.MULTILINE)
    assert verdicts[0] == "rejected"
    assert "passed" in verdicts[-3:]
    assert "the joint excess falls" in printed


@pytest.mark.slow
@pytest.mark.arviz
@pytest.mark.parametrize("model", ["cp", "tree"])
def test_compare_takes_the_other_networks(model, tmp_path):
    options = f"--model {model} --method gibbs --widths 2,8 --warmup 50 --samples 100 --evidence"
    result = CliRunner().invoke(app, ["compare", *options.split(), "--out", str(tmp_path)])
    assert "The data support" in result.stdout
    assert "amplitude 1.5" in result.stderr
    assert "evidence" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", ["gibbs", "gp"])
def test_a_row_far_outside_the_features_bounds_is_refused(method):
    model = dataclasses.replace(MODEL, feature_map=models.RBFFeatures(0.3, (0, 1)))
    posterior = fit(model, ROWS.x, ROWS.y, method, **SHORT)
    assert posterior.predict([1.02]).std > posterior.predict([0.5]).std
    for use in (lambda x: posterior.predict(x).mean, posterior.sample):
        with pytest.raises(ValueError, match="x holds 3, too far outside the bounds"):
            use([0.5, 3.0])


def test_one_posterior_is_drawn_over_its_gp_with_the_rows():
    posterior = fit(MODEL, ROWS.x, ROWS.y, **SHORT)
    limit, network, rows = plot_posteriors(posterior).axes[0].lines
    for line, source in ((limit, fit(MODEL, ROWS.x, ROWS.y, "gp")), (network, posterior)):
        np.testing.assert_allclose(line.get_ydata(), source.predict(line.get_xdata()).mean)
    np.testing.assert_array_equal(rows.get_ydata(), ROWS.y)


def test_a_neural_kernels_features_are_its_neurons_outputs():
    model = models.NeuralKernelMPS(3, 2, 4, weight_std=3.0, bias_std=1.5)
    posterior = fit(model, ROWS.x, ROWS.y, num_warmup=2, num_samples=5, progress=False)
    weights, biases = np.moveaxis(posterior.weights()["neurons"], -1, 0)
    expected = scipy.special.erf(3.0 * weights * 0.25 + 1.5 * biases) / 2
    np.testing.assert_allclose(posterior.features([0.25])[:, :, 0], expected)


def test_the_time_of_compilation_is_not_taken_for_the_pace():
    pace = Pace()
    estimates = [pace.seconds_left(step / 1000, 30 + step / 100) for step in range(1, 501)]
    assert estimates[:20] == [None] * 20
    assert max(filter(None, estimates)) < 10
    assert estimates[-1] == pytest.approx(5)
