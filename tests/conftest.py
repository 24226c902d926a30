import json
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import jax
import matplotlib
import numpy as np
import pytest

import tngp.models

matplotlib.use("Agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())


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
