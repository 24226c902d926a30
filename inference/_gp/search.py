"""The maximum of the evidence, by L-BFGS."""

import enum
from typing import NamedTuple

import numpy as np
import scipy.optimize

from ...models._likelihoods.forms import Normals
from .evidence import Evaluation, Evidence

WINDOW = 6
"""The gain of so many steps is compared with the tolerance."""


class Outcome(enum.Enum):
    """How a search ended. The values are phrases for a verdict."""

    SETTLED = "settled"
    UNFINISHED = "was still gaining when its budget ended"
    STALLED = "stalled on a slope, where no step of its line search gained"


class Maximum(NamedTuple):
    best: Evaluation
    outcome: Outcome
    gain: float
    """In nats, over the start."""
    num_evaluations: int


def maximise(
    evidence: Evidence, start: np.ndarray, pseudo: Normals, most_evaluations: int, tolerance: float
) -> Maximum:
    """Search until a few steps together gain fewer nats than the `tolerance`."""
    steps = evidence.steps
    bounds = evidence.bounds
    origin = np.clip(start, *bounds.T) / steps
    first = best = evidence(origin * steps, pseudo)
    if not len(origin):
        return Maximum(first, Outcome.SETTLED, 0.0, 1)
    # Within bounds, the first step is the whole gradient. From a corner where the loss is vast,
    # the line search would come back with a step that is lost in rounding, and give up.
    size = max(1.0, float(np.linalg.norm(first.gradient * steps)))
    values = [first.value]
    count = 1

    rejected: list[Evaluation] = []

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, count, rejected
        found = first
        count = count + (is_new := not np.array_equal(scaled, origin))
        try:
            with np.errstate(all="ignore"):
                found = evidence(scaled * steps, best.pseudo) if is_new else found
        except ValueError:  # The kernel overflowed.
            found = found._replace(point=scaled * steps, value=np.nan)
        best, rejected = (found, []) if found.value > best.value else (best, [*rejected, found])
        if not np.isfinite(found.value + found.gradient.sum()):  # L-BFGS would stop at infinity.
            return 1 - first.value / size, 0 * scaled
        return -found.value / size, -found.gradient * steps / size

    def is_level() -> bool:
        return len(values) > WINDOW and values[-1] - values[-1 - WINDOW] < tolerance

    def watch(_: np.ndarray) -> None:
        values.append(best.value)
        if is_level():
            raise StopIteration

    scipy.optimize.minimize(
        loss,
        origin,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds / steps[:, None],
        callback=watch,
        options={"maxfun": most_evaluations, "ftol": 0, "gtol": 0, "maxcor": 60, "maxls": 6},
    )
    if is_level():
        outcome = Outcome.SETTLED
    elif count >= most_evaluations:
        outcome = Outcome.UNFINISHED
    else:  # No step gained. That is a maximum only if the slopes promised little.
        promised = max((_most_gain(best, each) for each in rejected), default=0.0)
        outcome = Outcome.SETTLED if promised < tolerance else Outcome.STALLED
    return Maximum(best, outcome, best.value - first.value, count)


def _most_gain(start: Evaluation, end: Evaluation) -> float:
    """The most that could be gained between two points, by the slopes at both."""
    first, last = (float(each.gradient @ (end.point - start.point)) for each in (start, end))
    if not np.isfinite(end.value + last):
        return first
    return first**2 / (first - last) / 2 if last < 0 < first else (first + last) / 2
