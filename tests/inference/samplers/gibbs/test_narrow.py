"""A chain of bond 2 on 32 rows, whose posterior has separate modes."""

import numpy as np
import pytest

from tngp.inference import fit
from tngp.inference._runtime.streams import Streams
from tngp.inference._samplers.gibbs import method
from tngp.inference._samplers.runner import Problem
from tngp.models import Gaussian, PureMPS

MODEL = PureMPS(5, 2, boundary="open", likelihood=Gaussian(0.03))


def rows():
    """The sampler benchmark's third data set. Its modes have misfits near 99 and 110."""
    rng = np.random.default_rng(2)
    x = rng.uniform(size=(48, 5))[:32]
    covariance = MODEL.kernel_matrix(x, x) + 0.03**2 * np.eye(32)
    return x, np.linalg.cholesky(covariance) @ rng.normal(size=32)


@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
@pytest.mark.parametrize("scouts", [True, False])
def test_scouts_put_every_chain_in_the_narrow_heavy_mode(scouts, monkeypatch):
    if not scouts:
        monkeypatch.setattr(method, "_SCOUTED_ENTRIES", 0)
    x, y = rows()
    f = fit(MODEL, x, y, num_chains=8, num_warmup=50, num_samples=50, progress=False).sample(x)
    misfit = (((f - y) / 0.03) ** 2).sum(-1).mean(1) / 2
    assert (misfit < 104).all() == scouts


def test_an_inferred_noise_is_tempered_and_copies_travel_the_ladder(x64):
    problem = Problem(PureMPS(5, 2, boundary="open"), *rows())
    sweeps = method.start_sweeps(problem, Streams([np.random.SeedSequence(0)]), 30)
    coldest = set()
    for _ in range(1000):
        sweeps.step()
        coldest.add(sweeps.current.powers.argmax())
    assert len(coldest) == sweeps.num_rungs > 3
