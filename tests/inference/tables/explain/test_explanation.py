"""Indices, effects and Shapley values against brute force and analytic values."""

import functools
import itertools
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tngp import models, plots
from tngp.inference import evaluate, explain, fit, load
from tngp.inference._tables import budget
from tngp.inference._tables.explain.indices import sobol
from tngp.inference._tables.explain.networks import Diagonal, Marginal
from tngp.inference.estimator import MPSClassifier, MPSRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
SHORT = {"num_chains": 2, "num_warmup": 10, "num_samples": 8}
LEVELS = [
    np.array([0.1, 0.5, 0.9]),
    np.array([0.0, 1.0]),
    np.array([0.2, 0.4, 0.7]),
    np.array([0.3, 0.6]),
]
GRID = np.array(list(itertools.product(*LEVELS)))


def brute_indices(f):
    """From `(draws, *levels, functions)`, on equally likely levels."""
    axes = range(1, f.ndim - 1)

    def variance(subset):
        given = f.mean(tuple(a for a in axes if a - 1 not in subset), keepdims=True)
        return given.var(tuple(axes)).sum(-1)

    everything = set(range(len(axes)))
    first = np.array([variance({k}) / variance(everything) for k in everything])
    total = np.array([1 - variance(everything - {k}) / variance(everything) for k in everything])
    pairs = {
        (i, j): np.mean(variance({i, j}) / variance(everything) - first[i] - first[j])
        for i, j in itertools.combinations(everything, 2)
    }
    return first.mean(1), total.mean(1), pairs


def brute_shapley(mean, row, grid=GRID):
    """Over all orders of the columns."""

    @functools.cache
    def value(known):
        return mean(np.where(np.isin(range(len(row)), list(known)), row, grid)).mean(0)

    found = np.zeros((len(row), *np.shape(value(frozenset()))))
    for order in itertools.permutations(range(len(row))):
        for place, column in enumerate(order):
            found[column] += value(frozenset(order[: place + 1])) - value(frozenset(order[:place]))
    return found / math.factorial(len(row)), value(frozenset())


@pytest.mark.parametrize("likelihood", [models.Gaussian(0.3), models.Categorical(3)])
def test_a_small_chain_equals_brute_force(likelihood):
    model = models.PureMPS(4, (2, 3, 2), boundary="open", likelihood=likelihood)
    posterior = fit(model, GRID, np.arange(36) // 5 % 3, progress=False, **SHORT)
    result, names = explain(posterior), [f"x{i}" for i in range(4)]

    def draws(x):
        f = np.concatenate(posterior.sample(x))
        return f - f.mean(-1, keepdims=True) if f.ndim == 3 else f

    f = draws(GRID).reshape(16, 3, 2, 3, 2, -1)
    first, total, pairs = brute_indices(f)
    np.testing.assert_allclose(
        result.importance.loc[names, ["first_order", "total"]].T, [first, total], atol=1e-10
    )
    assert result.importance["total"].is_monotonic_decreasing
    for one, other, share in result.interactions[["first", "second", "share"]].to_numpy():
        assert share == pytest.approx(pairs[names.index(one), names.index(other)], abs=1e-10)
    np.testing.assert_allclose(
        result.effects["x2"].mean, f.mean((0, 1, 2, 4)).squeeze(), atol=1e-10
    )
    row = np.array([0.3, 0.8, 0.1, 0.9])
    values, baseline = brute_shapley(lambda x: draws(x).mean(0), row)
    np.testing.assert_allclose(result.shapley([row])[0], values, atol=1e-10)
    np.testing.assert_allclose(result.baseline, baseline, atol=1e-10)


def test_a_diagonal_network_equals_brute_force():
    rng = np.random.default_rng(0)
    tables, coefficients = (
        [rng.uniform(size=(len(v), 7)) for v in LEVELS],
        rng.normal(size=(5, 1, 7)),
    )
    network = Diagonal(coefficients, lambda k, values: tables[k][LEVELS[k].searchsorted(values)])
    shares = sobol([network], [Marginal(v, np.full(len(v), 1 / len(v))) for v in LEVELS], None)
    first, total, pairs = brute_indices(np.einsum("dft,at,bt,ct,et->dabcef", coefficients, *tables))
    np.testing.assert_allclose([shares.first_order[0], shares.total[0]], [first, total], atol=1e-10)
    np.testing.assert_allclose(
        shares.interactions[0], [pairs[pair] for pair in shares.pairs], atol=1e-10
    )


@pytest.mark.parametrize("kind", ["gp", "blocks", "kernels", "chain"])
def test_a_tables_shapley_values_equal_brute_force(kind, monkeypatch):
    if kind == "blocks":
        monkeypatch.setattr(budget, "_FINAL_BLOCKS", ((40, 8),))
    rng, grid = np.random.default_rng(0), GRID.copy()
    grid[grid[:, 2] == 0.7, 2] = np.nan
    x = np.tile(grid, (1 if kind == "kernels" else 4, 1))
    y = 5 * x[:, 0] * x[:, 1] - np.nan_to_num(x[:, 2]) + rng.normal(0, 0.2, len(x))
    posterior = MPSRegressor(2 if kind == "chain" else None, **SHORT).fit(x, y).posterior_
    result, row = explain(posterior), np.array([0.3, 1, np.nan, 0.6])
    values, baseline = brute_shapley(lambda rows: posterior.predict(rows).mean, row, grid)
    np.testing.assert_allclose(result.shapley([row])[0], values, atol=1e-8)
    assert result.baseline == pytest.approx(baseline)
    np.testing.assert_allclose(
        result.baseline + result.shapley(x).sum(1), posterior.predict(x).mean, atol=1e-8
    )
    assert (result.scale, set(result.importance.index[:2])) == ("y", {"x0", "x1"})


ISHIGAMI = np.array([[0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]])


def ishigami_indices(x, bond_dim=None, background=None):
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    posterior = MPSRegressor(bond_dim).fit(x, y).posterior_
    importance = explain(posterior, background=background).importance.sort_index()
    return [
        importance[[f"first_order{end}", f"total{end}"]].to_numpy().T
        for end in ("", "_lower", "_upper")
    ]


@pytest.mark.slow
def test_ishigami_from_400_runs():
    x = np.random.default_rng(0).uniform(-np.pi, np.pi, (400, 3))
    even = np.tile(np.linspace(-np.pi, np.pi, 257)[1::2, None], 3)
    uniform = np.random.default_rng(0).permuted(even, axis=0)
    np.testing.assert_allclose(ishigami_indices(x, np.inf, uniform)[0], ISHIGAMI, atol=0.02)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ishigamis_bands_cover_from_random_runs():
    """A fit's indices are tied together, so the standard error is that of one for each seed."""
    runs = [
        ishigami_indices(np.random.default_rng(s).uniform(-np.pi, np.pi, (400, 3)), np.inf)
        for s in range(6)
    ]
    inside = np.mean([(lower <= ISHIGAMI) & (upper >= ISHIGAMI) for _, lower, upper in runs])
    assert inside > 0.9 - 3 * 0.3 / np.sqrt(6)
    widths = np.mean([upper - lower for _, lower, upper in runs]) / (2 * 1.645)
    assert widths < 2 * np.sqrt(np.mean([(mean - ISHIGAMI) ** 2 for mean, _, _ in runs]))


@pytest.mark.slow
def test_the_boreholes_ranking(borehole):
    x = np.random.default_rng(0).uniform(size=(80, 8))
    ranked = list(explain(MPSRegressor(**SHORT).fit(x, borehole(x)).posterior_).importance.index)
    assert (ranked[0], set(ranked[1:4]), ranked[4]) == ("x0", {"x3", "x5", "x6"}, "x7")


@pytest.mark.parametrize("options", [{}, {"bond_dim": 3, **SHORT, "num_warmup": 50}])
def test_columns_that_move_together_are_named_and_get_local_effects(options):
    rng = np.random.default_rng(0)
    size, other = rng.uniform(size=(2, 300))
    x = pd.DataFrame({"size": size, "weight": size + rng.normal(0, 0.1, 300), "other": other})
    y = 3 * x["size"] - x["weight"] + other / 2 - 9 + rng.normal(0, 0.03, 300)
    result = explain(MPSRegressor(**options).fit(x, y).posterior_)
    assert result.notes[0].startswith("'size', 'weight' move together")
    assert list(result.ranking()["columns"]) == [("size", "weight"), ("other",)]
    for name, slope, method in (
        ("size", 3, "local"),
        ("weight", -1, "local"),
        ("other", 0.5, "average"),
    ):
        effect = result.effects[name]
        assert (np.polyfit(effect.values, effect.mean, 1)[0], effect.method) == (
            pytest.approx(slope, abs=0.2),
            method,
        )


@pytest.mark.parametrize("options", [{}, {"bond_dim": 2, **SHORT}])
def test_an_effect_in_a_gap_is_as_uncertain_as_a_prediction(options):
    rng = np.random.default_rng(0)
    x = (rng.uniform(size=200) + 3 * (np.arange(200) % 2))[:, None]
    posterior = (
        MPSRegressor(likelihood="normal", **options)
        .fit(x, np.sin(9 * x[:, 0]) + rng.normal(0, 0.05, 200))
        .posterior_
    )
    effect = explain(posterior).effects["x0"]
    place = abs(effect.values - 2).argmin()
    ratio = (
        (effect.upper - effect.lower)[place] / 3.29 / posterior.predict(effect.values).std[place]
    )
    assert abs(np.log(ratio)) < 4 / np.sqrt(16 if options else 128)


def test_a_file_of_the_first_release_is_explained():
    folder = Path(__file__).parents[3] / "format-1"
    then, result = (
        json.loads((folder / "then.json").read_text())["table.nc"],
        explain(load(folder / "table.nc")),
    )
    values = result.shapley(np.array(then["x"], object))
    np.testing.assert_allclose(result.baseline + values.sum(1), then["mean"], rtol=1e-7)


def test_classes_dates_and_their_figures():
    rng = np.random.default_rng(0)
    when = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(rng.integers(0, 90, 150), "D")
    x = pd.DataFrame({"$a$": rng.uniform(size=150), "when": when, "g": rng.choice(list("pq"), 150)})
    y = np.array(["low", "$mid", "high"])[
        (3 * x["$a$"] + rng.normal(0, 0.3, 150)).clip(0, 2).astype(int)
    ]
    posterior = MPSClassifier().fit(x, y).posterior_
    result = explain(posterior)
    assert result.shapley(x[:4]).shape == (4, 3, 3)
    assert (result.importance.index[0], result.classes) == ("$a$", ("$mid", "high", "low"))
    np.testing.assert_allclose(result.effects["when"].typical[0].sum(-1), 1)
    json.dumps(result.summary(), allow_nan=False)
    figures = [
        plots.plot_importance(result),
        plots.plot_effects(result),
        plots.plot_interactions(result),
    ]
    for figure in [*figures, plots.plot_calibration(evaluate(posterior, x, y))]:
        figure.draw_without_rendering()
    titles = {panel.get_title() for panel in figures[1].axes if panel.get_visible()}
    assert titles == {"$a$", "g", "when: trend", "when: weekday"}


def test_what_cannot_be_explained_says_so():
    with pytest.raises(ValueError, match="open PureMPS with one site for each column"):
        explain(fit(models.PureMPS(4, 2), GRID, GRID.sum(1), "gp"))


def test_columns_that_say_the_same_get_their_joint_effect():
    rng = np.random.default_rng(0)
    size, other = rng.uniform(size=(2, 300))
    x = pd.DataFrame({"length": size, "width": size + rng.normal(0, 0.01, 300), "other": other})
    y = 5 * x["length"] - 3 * x["width"] + other + rng.normal(0, 0.01, 300)
    effects = explain(MPSRegressor(likelihood="normal").fit(x, y).posterior_).effects
    for effect in (effects["length"], effects["width"]):
        assert effect.method == "joint"
        np.testing.assert_allclose(effect.mean, 2 * effect.values + other.mean(), atol=0.05)


def test_being_missing_is_a_level_of_a_categorys_effect():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.uniform(size=130), "flag": rng.choice(["yes", None], 130)})
    y = x["a"] + 3 * x["flag"].notna() + rng.normal(0, 0.1, 130)
    effect = explain(MPSRegressor(likelihood="normal").fit(x, y).posterior_).effects["flag"]
    assert list(effect.values) == ["yes", "(missing)"]
    assert effect.mean[0] - effect.mean[1] == pytest.approx(3, abs=0.1)
