"""The suite's scores. Lower is better."""

import numpy as np

LEVEL = 0.9


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def interval_score(lower, upper, y):
    """The width, plus a charge for each miss (Gneiting and Raftery, 2007)."""
    beyond = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return np.mean(upper - lower + 2 / (1 - LEVEL) * beyond)


def log_loss(chances, classes, y):
    """On the rows whose class the training rows have."""
    return -np.log(chances[y[:, None] == classes]).mean()
