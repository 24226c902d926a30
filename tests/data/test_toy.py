import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from tngp import data
from tngp.data._scaling import Scaling


@pytest.mark.parametrize("make", [data.curve, data.curve_with_gap, data.surface, data.friedman])
def test_sets_are_seeded_and_have_the_stated_noise(make):
    np.testing.assert_array_equal(make(seed=3).y, make(seed=3).y)
    assert (make(seed=3).y != make(seed=4).y).all()
    noise = np.concatenate([(r := make(seed=s)).y_test - r.f_test for s in range(20)]) / r.noise_std
    assert abs(noise.std() - 1) < 4 / np.sqrt(2 * len(noise))


def test_the_gap_is_empty():
    assert not (abs(data.curve_with_gap(500).x - 0.5) < 0.2).any()


def test_friedman_matches_scikit_learn():
    rows = data.friedman(num_columns=6)

    class Replay(np.random.RandomState):
        def uniform(self, size):
            return rows.x_test

    np.testing.assert_allclose(rows.f_test, make_friedman1(50, 6, random_state=Replay())[1])


def test_gp_draw_follows_its_kernel():
    slopes = []
    for seed in range(300):
        rows = data.gp_draw(lambda a, b: 4 * a @ b.T, 2, seed=seed)
        slopes.append(rows.f_test[0] / rows.x_test[0, 0])
        np.testing.assert_allclose(rows.f_test, slopes[-1] * rows.x_test[:, 0], atol=1e-6)
    assert abs(np.std(slopes) / 2 - 1) < 4 / np.sqrt(600)


def test_scaling_leaves_a_constant_column_finite():
    values = np.array([[1.0, 0.1], [3.0, 0.1], [2.0, 0.1]])
    expected = [[-(1.5**0.5), 0], [1.5**0.5, 0], [0, 0]]
    np.testing.assert_allclose(Scaling.standardising(values).apply(values), expected)
