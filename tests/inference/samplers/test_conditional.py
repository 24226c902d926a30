"""A block's draw against its closed form, at sizes that reach every branch of the solver."""

import numpy as np
import pytest

from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers import conditional
from tngp.inference._samplers.gibbs import binned as _binned
from tngp.inference._samplers.runner import Problem
from tngp.inference._tables.finite import chain
from tngp.models._likelihoods.forms import NormalForm
from tngp.models._tensor.blocks import LinearBlock

VARIANCE, NUM_DRAWS = 0.5, 200
SHAPES = {30: (2, 3, 5), 80: (5, 4, 4), 300: (12, 5, 5)}


def copies(count=NUM_DRAWS):
    return Streams([np.random.SeedSequence(0)]).repeated(count)


def z_scores(draws, design, y):
    """Whitened by the exact conditional, the draws must be standard normal in every direction."""
    precision = np.eye(len(design)) + design @ design.T / VARIANCE
    mean = np.linalg.solve(precision, design @ y / VARIANCE)
    values, vectors = np.linalg.eigh(precision)
    whitened = (draws - mean) @ vectors * np.sqrt(values)
    # The last directions are those that the data pin down, and the first are left to the prior.
    squares = [part**2 for part in np.array_split(whitened, 5, axis=1)]
    squares.append(len(draws) * whitened.mean(0) ** 2)
    return np.array([(part.mean() - 1) * np.sqrt(part.size / 2) for part in squares])


def direct(size, num_rows):
    rng = np.random.default_rng(size)
    block = LinearBlock(tuple(rng.normal(size=(side, num_rows)) for side in SHAPES[size]))
    y = rng.normal(0, 5, num_rows)
    draws = conditional.draw_block(block, NormalForm(y, np.full(NUM_DRAWS, VARIANCE)), copies())
    return z_scores(draws, block.design(), y)


def binned(size, monkeypatch, table_network):
    monkeypatch.setattr(_binned, "_LEAST_WORK", 0)
    rng, (features, bond) = (
        np.random.default_rng(size),
        {30: (10, 3), 80: (20, 4), 300: (20, 15)}[size],
    )
    x, y = rng.uniform(size=(2000, 2)), rng.normal(0, 5, 2000)
    model = table_network(x, [features, features], bond, 1.0)
    sweeps = chain.start_sweeps(Problem(model, x, y), copies(1))
    blocks = sweeps.cursor.blocks()
    sums = sweeps.cursor.rows.sums(0, blocks, sweeps.current.normal_form(), np.ones(1))
    draws = conditional.draw_from_sums(*sums, np.full(NUM_DRAWS, VARIANCE), copies())
    assert draws.shape == (NUM_DRAWS, size)
    return z_scores(draws, np.concatenate([block.design()[0] for block in blocks], -1), y)


@pytest.fixture
def halved(monkeypatch):
    """The planted error: every draw's random part is half as large as it should be."""
    normal = Streams.normal
    monkeypatch.setattr(Streams, "normal", lambda self, *shape: normal(self, *shape) / 2)


@pytest.mark.parametrize("size", SHAPES)
@pytest.mark.parametrize(("rows_per_weight", "weight_space"), [(0.5, False), (1, False), (4, True)])
def test_a_draw_matches_its_closed_form(size, rows_per_weight, weight_space):
    num_rows = int(size * rows_per_weight)
    assert conditional.prefers_weight_space(size, num_rows) == weight_space
    assert abs(direct(size, num_rows)).max() < 4


@pytest.mark.parametrize("size", SHAPES)
def test_a_draw_from_binned_sums_matches_its_closed_form(size, monkeypatch, table_network):
    assert abs(binned(size, monkeypatch, table_network)).max() < 4


@pytest.mark.usefixtures("halved")
def test_a_halved_random_part_is_caught(monkeypatch, table_network):
    for scores in (direct(80, 80), direct(80, 320), binned(80, monkeypatch, table_network)):
        assert abs(scores).max() > 4
