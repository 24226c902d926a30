"""Exposure, censoring and ordered classes, beside each one's classical models.

docs/benchmarks.md has the method. It needs `pip install catboost lifelines statsmodels`.
"""

import argparse
import time
import warnings
from pathlib import Path

import lifelines
import numpy as np
import pandas as pd
import scipy.special
import statsmodels.api as sm
from catboost import CatBoostRegressor, Pool
from lifelines.utils import concordance_index
from statsmodels.miscmodels.ordinal_model import OrderedModel

from tngp.inference.estimator import MPSClassifier, MPSRegressor

LEVELS = ["Too Little", "About Right", "Too Much"]


def splits(count):
    """The last fifth of a shuffle is held out: five times, but once for a large table."""
    for seed in range(5 if count < 10_000 else 1):
        yield np.split(np.random.RandomState(seed).permutation(count), [int(0.8 * count)])


def dummies(x, train):
    """Standardised numbers, with their median where missing, and indicators."""
    x = pd.get_dummies(x, drop_first=True, dtype=float)
    x = x.fillna(x.iloc[train].median())
    return (x - x.iloc[train].mean()) / x.iloc[train].std()


def timed(model, *rows, **record):
    start = time.perf_counter()
    model.fit(*rows, **record)
    finite = model.posterior_.method != "gp"
    return {
        "seconds": time.perf_counter() - start,
        "converged": model.diagnostics_.converged,
        "finite": finite,
    }


def claims(table, train, test):
    x, years, y = table.iloc[:, :-2], table["Exposure"].to_numpy(), table["ClaimNb"].to_numpy()
    found = timed(model := MPSRegressor(), x.iloc[train], y[train], exposure=years[train])
    means = {"tngp": model.predict(x.iloc[test], exposure=years[test])}
    plain = sm.add_constant(dummies(x, train))
    glm = sm.GLM(y[train], plain.iloc[train], sm.families.Poisson(), exposure=years[train]).fit()
    means["GLM"] = glm.predict(plain.iloc[test], exposure=years[test]).to_numpy()
    offsets, text = (
        np.log(years * y[train].sum() / years[train].sum()),
        list(x.select_dtypes(exclude="number")),
    )
    pools = [
        Pool(
            x.iloc[rows].astype(dict.fromkeys(text, object)), y[rows], text, baseline=offsets[rows]
        )
        for rows in (*np.split(train, [int(0.85 * len(train))]), test)
    ]
    boosted = CatBoostRegressor(
        loss_function="Poisson", one_hot_max_size=64, allow_writing_files=False
    )
    boosted.fit(pools[0], eval_set=pools[1], early_stopping_rounds=100, verbose=False)
    means["CatBoost"] = boosted.predict(pools[2], prediction_type="Exponent")
    for name, mean in means.items():
        found[f"deviance, {name}"] = 2 * scipy.special.kl_div(y[test], mean).mean()
        found[f"total, {name}"] = mean.sum()
    return found


def survival(table, train, test):
    """The classical models take no time of 0, so for all it is half a day."""
    x, times, events = (
        table.iloc[:, :-2],
        table.iloc[:, -2].clip(0.5).to_numpy(),
        table.iloc[:, -1].to_numpy(),
    )
    found = timed(model := MPSRegressor(), x.iloc[train], times[train], censored=1 - events[train])
    prediction = model.posterior_.predict(x.iloc[test])
    found["log density, tngp"] = prediction.log_density(
        times[test], censored=1 - events[test]
    ).mean()
    plain = dummies(x, train).add_prefix("x_").assign(time=times, event=events)
    plain = plain.rename(columns=lambda name: name.replace(".", "_"))
    for name in ("Weibull", "LogNormal", "LogLogistic"):
        fitter = getattr(lifelines, f"{name}AFTFitter")().fit(plain.iloc[train], "time", "event")
        found[f"log density, {name}"] = fitter.score(plain.iloc[test])
    steps = {"step_size": 0.5}  # At its default, the fit diverges on two splits of flchain.
    cox = lifelines.CoxPHFitter().fit(plain.iloc[train], "time", "event", fit_options=steps)
    orders = {
        "tngp": prediction.quantile(0.5),
        "Cox": -cox.predict_partial_hazard(plain.iloc[test]),
    }
    return found | {
        f"concordance, {name}": concordance_index(times[test], order, events[test])
        for name, order in orders.items()
    }


def ordinal(table, train, test):
    x, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    found = timed(model := MPSClassifier(ordered=LEVELS), x.iloc[train], y[train])
    found["log loss, tngp"] = -model.posterior_.predict(x.iloc[test]).log_density(y[test]).mean()
    codes, plain = pd.Index(LEVELS).get_indexer(y), dummies(x, train).to_numpy()
    odds = OrderedModel(codes[train], plain[train], distr="logit").fit(method="bfgs", disp=False)
    chances = odds.predict(plain[test])[range(len(test)), codes[test]]
    return found | {"log loss, proportional odds": -np.log(chances).mean()}


TABLES = {"gbsg": survival, "flchain": survival, "wvs_ordinal": ordinal, "claims_aus": claims}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It holds NAME.csv.")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # Convergence is printed.
    for name in arguments.only:
        table = pd.read_csv(arguments.folder / f"{name}.csv")
        found = pd.DataFrame(TABLES[name](table, *rows) for rows in splits(len(table)))
        found = pd.DataFrame({"mean": found.mean(), "first split": found.astype(float).iloc[0]})
        print(f"{name}\n{found.round(5).to_string()}", flush=True)
