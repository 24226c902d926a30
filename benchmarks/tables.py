"""The estimators' defaults beside CatBoost, on public tables that are read as they are.

docs/benchmarks.md has the method, and the files' sources. It needs `pip install catboost`.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tngp.inference.estimator import MPSClassifier, MPSRegressor

SPLITS = {
    "numbers": {
        **dict.fromkeys(["yacht", "energy", "concrete", "airfoil"], "A"),
        **dict.fromkeys(["power", "protein"], "B"),
        **dict.fromkeys(["mcycle", "ames", "diamonds", "naval", "bike_hourly", "california"], "C"),
    },
    "classes": dict.fromkeys(
        ["penguins", "ionosphere", "vehicle", "titanic", "spambase", "banana", "phoneme"], "C"
    ),
}
LARGE = {"numbers": ["kin40k", "pol", "flights"], "classes": ["magic", "letter"]}


def splits(kind, count, few_rows=2000):
    if kind == "B":
        state = np.random.RandomState(1)
        return [np.split(state.permutation(count), [round(0.9 * count)]) for _ in range(3)]
    share, number = (0.9, 10) if kind == "A" else (0.8, 5 if count < few_rows else 1)
    orders = [np.random.RandomState(seed).permutation(count) for seed in range(number)]
    return [np.split(order, [int(share * count)]) for order in orders]


def verdict(model):
    diagnostics = model.diagnostics_
    bond = np.inf if model.posterior_.method == "gp" else model.bond_dim_
    return {
        "converged": diagnostics.converged,
        "rerun": diagnostics.monte_carlo_error,
        "bond": bond,
    }


def tngp_numbers(x, y, x_test, y_test, bond_dim=None):
    start, model = time.perf_counter(), MPSRegressor(bond_dim).fit(x, y)
    seconds, prediction = time.perf_counter() - start, model.posterior_.predict(x_test)
    lower, upper = prediction.interval(0.9)
    rows = {"mean": prediction.mean, "inside": (lower <= y_test) & (y_test <= upper)}
    scores = {"RMSE": rmse(prediction.mean, y_test), "NLL": -prediction.log_density(y_test).mean()}
    return scores | verdict(model) | {"seconds": seconds, "rows": pd.DataFrame(rows)}


def tngp_classes(x, y, x_test, y_test, bond_dim=None):
    start, model = time.perf_counter(), MPSClassifier(bond_dim).fit(x, y)
    seconds = time.perf_counter() - start
    return class_scores(model, x_test, y_test) | verdict(model) | {"seconds": seconds}


def rmse(mean, y):
    return np.sqrt(np.mean((mean - y) ** 2))


def class_scores(model, x, y):
    probabilities, truth = model.predict_proba(x), np.searchsorted(model.classes_, y)
    loss = -np.log(probabilities[np.arange(len(y)), truth]).mean()
    return {"log loss": loss, "error": np.mean(probabilities.argmax(1) != truth)}


def for_catboost(x):
    """Text as categories. It cannot read a date, which becomes a number of days."""
    x = x.copy()
    for name in x.select_dtypes(exclude="number"):
        if x[name].str.fullmatch(r"\d{4}-\d\d-\d\d").all():
            x[name] = (pd.to_datetime(x[name]) - pd.Timestamp(0)).dt.days
        else:
            x[name] = x[name].fillna("").astype(object)
    return x


def catboost(kind, x, y, stop_early, **options):
    import catboost

    x, cut = for_catboost(x), int(0.85 * len(x))
    text = list(x.select_dtypes(exclude="number"))
    quiet = {"verbose": False, "allow_writing_files": False}
    model = getattr(catboost, kind)(cat_features=text, one_hot_max_size=64, **quiet, **options)
    if not stop_early:
        return model.fit(x, y)
    return model.fit(x[:cut], y[:cut], eval_set=(x[cut:], y[cut:]), early_stopping_rounds=100)


def catboost_numbers(x, y, x_test, y_test):
    start, x_test = time.perf_counter(), for_catboost(x_test)
    plain = catboost("CatBoostRegressor", x, y, False).predict(x_test)
    uncertain = catboost("CatBoostRegressor", x, y, True, loss_function="RMSEWithUncertainty")
    mean, variance = uncertain.predict(x_test).T
    nll = -scipy.stats.norm.logpdf(y_test, mean, variance**0.5).mean()
    return {"RMSE": rmse(plain, y_test), "NLL": nll, "seconds": time.perf_counter() - start}


def catboost_classes(x, y, x_test, y_test):
    start, model = time.perf_counter(), catboost("CatBoostClassifier", x, y, True)
    seconds = time.perf_counter() - start
    return class_scores(model, for_catboost(x_test), y_test) | {"seconds": seconds}


def logistic(x, y, x_test, y_test):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(columns, LogisticRegressionCV(scoring="neg_log_loss", max_iter=500))
    start = time.perf_counter()
    return class_scores(model.fit(x, y), x_test, y_test) | {"seconds": time.perf_counter() - start}


METHODS = {
    "numbers": {
        "tngp": tngp_numbers,
        "limit": partial(tngp_numbers, bond_dim=np.inf),
        "catboost": catboost_numbers,
    },
    "classes": {
        "tngp": tngp_classes,
        "limit": partial(tngp_classes, bond_dim=np.inf),
        "catboost": catboost_classes,
        "logistic": logistic,
    },
}


def run(path, kind, method, most_splits):
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    x, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    found = pd.DataFrame(
        method(x.iloc[train], y[train], x.iloc[test], y[test])
        for train, test in splits(kind, len(y))[:most_splits]
    )
    summary = {"± SE": found.iloc[:, 0].sem(), "slowest": found["seconds"].max()}
    if "rows" in found:
        rows = pd.concat(list(found.pop("rows"))).sort_values("mean")
        fifths = " ".join(
            f"{part.mean():.0%}" for part in np.array_split(rows["inside"].to_numpy(), 5)
        )
        summary["90% cover by fifth"] = f"{fifths} of {len(rows)}"
    worst = {"rerun": found["rerun"].max()} if "rerun" in found else {}
    return dict(found.mean()) | worst | summary


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=SPLITS)
    parser.add_argument("folders", type=Path, nargs="+", help="They hold NAME.csv, target last.")
    parser.add_argument("--only", action="append", help="A table's name.")
    parser.add_argument("--method", action="append", choices=METHODS["classes"])
    parser.add_argument("--large", action="store_true", help="The five larger tables instead.")
    parser.add_argument("--splits", type=int, help="At most so many for each table.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The table has a column for convergence.
    paths = {p.name.split(".")[0]: p for folder in arguments.folders for p in folder.glob("*.csv*")}
    results = {}
    for name in arguments.only or (LARGE if arguments.large else SPLITS)[arguments.task]:
        for method in arguments.method or METHODS[arguments.task]:
            kind, function = SPLITS[arguments.task].get(name, "C"), METHODS[arguments.task][method]
            results[method, name] = found = run(paths[name], kind, function, arguments.splits)
            cells = (
                f"{key} {value if isinstance(value, str) else format(value, '.5g')}"
                for key, value in found.items()
            )
            print(f"{name}, {method}: {', '.join(cells)}", flush=True)
    if not arguments.method:
        results = pd.DataFrame(results).T
        for score in results.columns.intersection(["RMSE", "NLL", "log loss"]):
            ours, theirs = (results[score][key].astype(float) for key in ("tngp", "catboost"))
            ratios = (
                f", ratio {scipy.stats.gmean(ours / theirs):.3f}, worst {max(ours / theirs):.3f}"
                if score != "NLL"
                else ""
            )
            print(f"{score}: below CatBoost's on {(ours < theirs).sum()} of {len(ours)}{ratios}")
