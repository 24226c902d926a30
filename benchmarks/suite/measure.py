"""Fits the cases that come on stdin, and prints each one's measures as a line of JSON.

It uses documented names alone, so the interpreter of any release can run it.
"""

import json
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from cases import CLASSES, ORDERED, Case, split
from scores import LEVEL, interval_score, log_loss, rms

from tngp.inference.estimator import MPSClassifier, MPSRegressor


def measure(case, folder, settings):
    train, test = split(case, folder)
    has_classes = case.name in CLASSES or case.name in ORDERED
    if settings == "catboost":
        from boosting import measure_boosting

        return measure_boosting(train, test, has_classes)
    if has_classes:
        model = MPSClassifier(ordered=ORDERED.get(case.name), **settings)
    else:
        model = MPSRegressor(**settings)
    start = time.process_time()
    model.fit(train.x, train.y, **train.record)
    found = {
        "seconds": time.process_time() - start,
        "converged": model.diagnostics_.converged,
        "method": model.posterior_.method,
        "likelihood": model.likelihood_,
    }
    found |= class_scores(model, test) if has_classes else number_scores(model, test)
    unit = 1 if sys.platform == "darwin" else 1024
    return found | {"peak bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}


def class_scores(model, test):
    return {"log loss": log_loss(model.predict_proba(test.x), model.classes_, test.y)}


def number_scores(model, test):
    prediction = model.posterior_.predict(test.x, exposure=test.record.get("exposure"))
    if test.record:
        censored = {"censored": test.record["censored"]} if "censored" in test.record else {}
        return {"log loss": -prediction.log_density(test.y, **censored).mean()}
    lower, upper = prediction.interval(LEVEL)
    # A target of 0 ties with others, so its rank is drawn from among theirs.
    ties = np.where(test.y == 0, np.random.default_rng(0).random(len(test.y)), 1)
    found = {
        "interval score": interval_score(lower, upper, test.y),
        "cover": np.mean(abs(prediction.cdf(test.y) * ties - 0.5) <= LEVEL / 2),
    }
    if test.truth is None:
        return found | {"RMSE": rms(prediction.mean - test.y)}
    lower, upper = prediction.interval(LEVEL, noise_free=True)
    band = np.mean((lower <= test.truth) & (test.truth <= upper))
    return found | {"error to the mean": rms(prediction.mean - test.truth), "band": band}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Convergence is one of the measures.
    for line in sys.stdin:
        case, settings = json.loads(line)
        try:
            found = measure(Case(*case), Path(sys.argv[1]), settings)
        except ValueError as error:
            found = {"refusal": str(error)}
        print(json.dumps(found), flush=True)
