"""CatBoost's defaults on a case, for `measure.py`. It needs `pip install catboost`."""

import time

import catboost
import numpy as np
import pandas as pd
import scipy.stats
from scores import LEVEL, interval_score, log_loss, rms

_FITTED_SHARE = 0.85
"""A fit that stops early watches the rest of the training rows."""


def measure_boosting(train, test, has_classes):
    """The time is that of one fit. A row's record, such as censoring, is beyond these defaults."""
    if train.record or len(train.y) < 100:
        return {}
    x, new = _readable(train.x), _readable(test.x)
    start = time.process_time()
    if has_classes:
        model = _stopped_early(catboost.CatBoostClassifier, x, train.y)
        found = {"seconds": time.process_time() - start}
        return found | {"log loss": log_loss(model.predict_proba(new), model.classes_, test.y)}
    model = _model(catboost.CatBoostRegressor, x).fit(x, train.y)
    found = {"seconds": time.process_time() - start}
    if test.truth is None:
        found["RMSE"] = rms(model.predict(new) - test.y)
    else:
        found["error to the mean"] = rms(model.predict(new) - test.truth)
    unsure = _stopped_early(catboost.CatBoostRegressor, x, train.y, "RMSEWithUncertainty")
    means, variances = unsure.predict(new).T
    interval = scipy.stats.norm.interval(LEVEL, means, np.sqrt(variances))
    return found | {"interval score": interval_score(*interval, test.y)}


def _model(kind, x, loss=None):
    text = list(x.select_dtypes(exclude="number"))
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return kind(cat_features=text, one_hot_max_size=64, loss_function=loss, **quiet)


def _stopped_early(kind, x, y, loss=None):
    end = int(_FITTED_SHARE * len(x))
    watched = (x[end:], y[end:])
    return _model(kind, x, loss).fit(x[:end], y[:end], eval_set=watched, early_stopping_rounds=100)


def _readable(x):
    """Text as categories. CatBoost cannot read a date, which becomes a number of days."""
    x = x.copy()
    for name in x.select_dtypes(exclude="number"):
        if x[name].str.fullmatch(r"\d{4}-\d\d-\d\d").all():
            x[name] = (pd.to_datetime(x[name]) - pd.Timestamp(0)).dt.days
        else:
            x[name] = x[name].fillna("").astype(object)
    return x
