import gc
import importlib
import json
import os
import warnings
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import jax
import matplotlib
import numpy as np
import pytest

import tngp.models
from tngp.inference._tables.finite.features import SiteFeatures
from tngp.inference._tables.kernel.axes import Axes
from tngp.inference._tables.kernel.definition import Hyperparameters
from tngp.inference._tables.kernel.prior import KernelPrior
from tngp.inference._tables.kernel.product import ProductKernel

# Compilation is most of the tests' time, and these flags halve it. XLA aborts at a flag that it
# does not know, so other versions go without. They and the notebooks run the optimised code.
if jax.__version_info__[:2] == (0, 10):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    )
gc.set_threshold(50_000)  # Tracing makes many objects, and each collection walks JAX's caches.
matplotlib.use("Agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())


def pytest_configure(config):
    """Prepare for the workers, which start after this."""
    if config.getoption("numprocesses"):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # An idle thread spins on its core.
        # ArviZ 0.x writes a file at its first import of the day, which they would race for.
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module("arviz")


LOWEST = (
    *("data/table/", "inference/runtime/", "inference/gp/", "inference/test_frames.py"),
    *("inference/test_storage.py", "inference/posterior/test_arviz.py", "cli/test_fit.py"),
    *("inference/samplers/test_densities.py", "inference/samplers/test_svi.py"),
    *("models/likelihoods/test_likelihoods.py", "models/networks/test_networks.py"),
    "test_examples.py",
)
"""Between them these call every dependency, so .ci/run repeats them on the lowest versions."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.relative_to(Path(__file__).parent).as_posix().startswith(LOWEST):
            item.add_marker("lowest")


def _case(entry):
    model = getattr(tngp.models, entry["model"])(
        **entry["arguments"], likelihood=tngp.models.Gaussian(REFERENCE["noise_std"])
    )
    data = {key: np.array(REFERENCE[key]) for key in ("x_train", "y_train", "x_test")}
    return SimpleNamespace(**(entry | data | {"model": model}))


def _name(entry):
    settings = (entry["arguments"].get(key) for key in ("activation", "boundary"))
    return "-".join([entry["model"], *filter(None, settings)])


@pytest.fixture(params=REFERENCE["cases"], ids=_name)
def case(request):
    """Each case of reference.json, whose values were computed by brute force."""
    return _case(request.param)


@pytest.fixture
def cases():
    """The same cases, by name."""
    return {_name(entry): _case(entry) for entry in REFERENCE["cases"]}


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def table_network():
    """Builds the pipeline's chain for some rows, with an untuned kernel."""

    def build(x, counts, bond, noise_std):
        axes = Axes.of(x, np.zeros(x.shape[1]))
        prior = KernelPrior.of(axes, x, [None] * x.shape[1], trends=False)
        kernel = prior.kernel(prior.start)
        features, noise = SiteFeatures.of(kernel, x, counts, 0.0), tngp.models.Gaussian(noise_std)
        options = {"boundary": "open", "feature_map": features.feature_map, "likelihood": noise}
        return tngp.models.PureMPS(x.shape[1], bond, **options)

    return build


@pytest.fixture(scope="session")
def random_kernel():
    """Builds a generator, rows with a category and missing values, and a table's kernel."""

    def build(seed, count=40):
        rng = np.random.default_rng(seed)
        x = np.c_[rng.lognormal(size=count), rng.integers(0, 4, count), rng.normal(size=count)]
        x[rng.uniform(size=x.shape) < 0.15] = np.nan
        sites = Hyperparameters(*rng.normal(0, 0.7, (7, 3)))
        return rng, x, ProductKernel(Axes.of(x, [False, True, False]), sites, 1.3)

    return build


@pytest.fixture
def borehole():
    """The flow of water through a borehole (Harper and Gupta, 1983), on the unit cube."""

    def flow(unit):
        lower = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
        upper = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
        rw, r, tu, hu, tl, hl, length, kw = (lower + unit * (upper - lower)).T
        log = np.log(r / rw)
        return (
            2
            * np.pi
            * tu
            * (hu - hl)
            / (log * (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl))
        )

    return flow
