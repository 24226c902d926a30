"""The table pipeline as scikit-learn estimators. They need the extra `tngp[sklearn]`."""

import copy
import dataclasses
import functools
import numbers
import os
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError('The estimators need scikit-learn: pip install ".[sklearn]".') from error

from ..data._table.labels import match_labels
from ..models._checks import as_targets, frame_names
from ..models._likelihoods.categorical import MAX_CLASSES
from ..models._likelihoods.recorded import Record
from ._formats.loading import load
from ._runtime.checkpoint import Checkpoint
from ._runtime.collections import is_array, is_sharded, joined_partitions, map_frames
from ._runtime.shards import Shards
from ._runtime.tasks import run_remotely
from ._samplers.runner import Execution
from ._samplers.shards.survey import parts_of_collections
from ._tables.commands.new_rows import as_table_posterior
from ._tables.pipeline import fit_table
from ._tables.posterior import TablePosterior
from ._tables.preparation.prepare import Settings, require_size
from ._tables.preparation.target import unmasked
from ._tables.scores.scores import as_rows
from ._tables.scores.survival import concordance_terms
from ._tables.shards.fit import fit_shards
from ._tables.verdict import verdict, warn_if_needed

__all__ = ["MPSClassifier", "MPSRegressor"]


class _TableEstimator(BaseEstimator):
    """What the two estimators share."""

    random_state: Any
    progress: bool
    executor: Executor | None

    def _fit(
        self, X: Any, y: Any, record: dict[str, Any], target: str, checkpoint: Any, **overrides: Any
    ) -> None:
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        names = {field.name for field in dataclasses.fields(Settings)}
        chosen = {
            name: value for name, value in self.get_params(deep=False).items() if name in names
        }
        settings = Settings(**chosen, **overrides)
        options = {"seed": int(seed), "progress": self.progress, "executor": self.executor}
        if is_sharded(X):
            parts = parts_of_collections({"x": X, "y": y, **record}, self.executor)
            fitted = fit_shards(
                parts, settings, Execution(**options), target, checkpoint=checkpoint
            )
            Checkpoint(checkpoint).remove()
            posterior = fitted.posterior
            self._name_features(posterior)
        elif checkpoint is not None:
            raise ValueError("checkpoint applies to rows in shards, and these are in memory.")
        else:
            posterior = fit_table(X, y, settings, target=target, **record, **options)
        self._adopt(posterior)

    def _adopt(self, posterior: TablePosterior) -> None:
        self.posterior_ = posterior
        self.columns_ = posterior.columns
        self.bond_dim_ = posterior.bond_dim
        self.diagnostics_ = posterior.diagnostics
        self.likelihood_ = posterior.likelihood
        self.notes_ = posterior.notes
        self.verdict_ = verdict(posterior).sentence

    def _name_features(self, posterior: TablePosterior) -> None:
        names = np.array([column.name for column in posterior.columns], object)
        vars(self)["n_features_in_"] = len(names)
        vars(self).update({"feature_names_in_": names} if posterior.table.named else {})

    def _lazily(self, method: str, X: Any, columns: Any, dtype: Any, **arguments: Any) -> Any:
        """A method's results on each partition. Those of a frame keep its index.

        Args:
            columns: The names of each row's results, or None if it has one.
        """
        import dask.array as da

        check_is_fitted(self)
        shape = () if columns is None else (len(columns),)
        given = {"X": X} | {name: own for name, own in arguments.items() if is_sharded(own)}
        others = {name: own for name, own in arguments.items() if name not in given}
        if np.ndim(others.get("exposure", 1.0)):
            raise ValueError("X is a Dask collection, so exposure must be one too, or one number.")
        call = functools.partial(_on_partition, self, method, others, np.zeros((0, *shape), dtype))
        if is_array(X):
            parts = Shards.of(joined_partitions(given), None).map(lambda _, own: call(**own)).parts
            sizes = zip(parts, X.chunks[0], strict=True)
            return da.concatenate([da.from_delayed(p, (n, *shape), dtype) for p, n in sizes])
        call = functools.partial(_with_index, call, columns)
        return map_frames(call, given, meta=call(X=X._meta))  # noqa: SLF001

    def _beside(self, X: Any, **columns: Any) -> dict[str, Any]:
        """The `predicted` targets beside these columns. Each partition's rows stay with theirs."""
        check_is_fitted(self)
        given = {name: values for name, values in columns.items() if values is not None}
        if not is_sharded(X):
            return _with_predictions(self, X, **given)
        parts = Shards.of(joined_partitions({"X": X} | given), self.executor)
        found = parts.map(functools.partial(_beside_targets, self)).reduce(_concatenate)
        return {name: values.to_numpy() for name, values in found.items()}

    def _training_rows(self, X: Any, y: Any) -> tuple[Any, Any, str]:
        """Checked rows and targets, and the target's name. An earlier fit is forgotten."""
        vars(self).pop("posterior_", None)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        name = str(getattr(y, "name", None) or "y")
        if is_sharded(X):
            return X, y, "y" if hasattr(y, "chunks") else name
        require_size(X)
        return self._rows(X, reset=True), column_or_1d(unmasked(y), warn=True), name

    def _rows(self, X: Any, reset: bool) -> Any:
        if frame_names(X):
            if reset or not self.posterior_.table.named:
                validate_data(self, X, reset=reset, skip_check_array=True)  # pyright: ignore
            return X
        X = np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else X
        typed = not reset and any(column.kind != "number" for column in self.columns_)
        options = {"dtype": None if typed else "numeric", "ensure_min_samples": 1 + reset}
        return validate_data(self, X, reset=reset, ensure_all_finite=False, **options)  # pyright: ignore

    def _inputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.posterior_.read_inputs(self._rows(X, reset=False))

    def save(self, path: str | os.PathLike[str], *, rows: bool = True) -> None:
        """Write the fit, for `load`, `tngp predict` and `tngp.inference.load`.

        Args:
            rows: Whether the file holds the training rows. A finite chain predicts without them.
        """
        check_is_fitted(self)
        settings = self.get_params(deep=False) | {"executor": None}
        record = {"settings": _plain(settings), "labels": _plain(getattr(self, "classes_", None))}
        table = self.posterior_.table._replace(estimator=record)
        dataclasses.replace(self.posterior_, table=table).save(path, rows=rows)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The fitted estimator, from a file of `save` or `tngp fit`.

        Labels that were numbers or booleans come back as such, and any others as text.
        """
        posterior = as_table_posterior(load(path), path)
        if bool(posterior.classes) != is_classifier(cls()):
            other = MPSClassifier if posterior.classes else MPSRegressor
            raise ValueError(f"{os.fspath(path)!r} holds the fit of an {other.__name__}.")
        record = posterior.table.estimator or {}
        estimator = cls(**_rebuilt(record.get("settings")) or {})
        estimator._adopt(posterior)
        estimator._name_features(posterior)
        if isinstance(estimator, MPSClassifier):
            labels = pd.Series(_rebuilt(record.get("labels")) or posterior.classes)
            estimator._set_labels(labels.to_numpy())
        warn_if_needed(posterior, "This model's fit")
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """An executor cannot be copied, so a clone shares it."""
        bare = copy.copy(self).set_params(executor=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(executor=self.executor)  # pyright: ignore

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"executor": None}  # pyright: ignore


class MPSRegressor(RegressorMixin, _TableEstimator):
    """Bayesian regression by an open matrix product state, with a site for each column.

    Whatever is left at None is chosen from the data. Inputs need no scaling, and may be missing.
    A data frame may have text, categories and dates. A Dask frame stays in its shards, and gets a
    finite chain.

    Args:
        bond_dim: The size of the bonds, or `math.inf` for the limit GP. By default, whichever
            predicts unseen rows best.
        num_features: For a finite chain, which this also asks for: one count, one for each column,
            or a dict by column name. A column gets at most as many as it has knots.
        lengthscale: Likewise, in standard deviations of the warped column.
        noise_std: Normal noise of this one size, in the target's units.
        warp: Straighten skewed columns by a fitted logarithmic warp.
        num_chains: The number of chains, where any are run.
        num_warmup: The steps that each chain discards.
        num_samples: The steps that follow them, or the GP's independent draws.
        random_state: The seed.
        progress: Show progress bars on stderr.
        executor: A `concurrent.futures.Executor` that runs each chain as a task. Clones share
            it, and pickles leave it out.
        likelihood: `"auto"`, `"normal"`, `"student-t"`, `"counts"`, `"hurdle"` or `"ordinal"`. The
            first fits a transform and the noise's size and shape, tries the last three where the
            target looks like them, and takes a target of 0 and 1 as a probability.
        minutes: The budget of work, as about the most minutes of two cores. By default it is 1/3
            below 500 rows, 1 below 2,000, 4 up to 25,000, and more above that. With three or more
            classes, it is 1 below 1,000 rows and 4 from there.
        group_columns: The columns that name blocks, subjects or other groups. By default they are
            the repeating ones that are named like a subject, a patient, a block or an identifier.

    Attributes:
        posterior_: The fitted `Posterior`, which gives intervals, densities and draws.
        columns_: What was chosen for each column.
        likelihood_: The target's distribution, in words.
        bond_dim_: The size of the bonds, or `math.inf` for the limit GP.
        noise_std_: A typical row's noise, in the target's units.
        diagnostics_: The convergence figures.
        verdict_: What they mean, in a sentence.
        notes_: What the fit did about copies, outliers, identifiers and missing targets.
    """

    # Under scikit-learn's metadata routing, these reach the methods without being asked for.
    __metadata_request__fit: ClassVar = dict.fromkeys(Record._fields, True)
    __metadata_request__score: ClassVar = dict.fromkeys(Record._fields, True)
    __metadata_request__predict: ClassVar = {"exposure": True}

    def __init__(
        self,
        bond_dim: int | float | None = None,
        *,
        num_features: Any = None,
        lengthscale: Any = None,
        noise_std: float | None = None,
        warp: bool = True,
        num_chains: int = 4,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
        executor: Executor | None = None,
        likelihood: str = "auto",
        minutes: float | None = None,
        group_columns: Any = None,
    ) -> None:
        self.bond_dim = bond_dim
        self.num_features = num_features
        self.lengthscale = lengthscale
        self.noise_std = noise_std
        self.warp = warp
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.random_state = random_state
        self.progress = progress
        self.executor = executor
        self.likelihood = likelihood
        self.minutes = minutes
        self.group_columns = group_columns

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        censored: Any = None,
        entry: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit. A `ConvergenceWarning` says when to act.

        Args:
            sample_weight: It multiplies a row's precision. With censoring, it counts cases.
            exposure: It multiplies a row's expected count or amount. `predict` then needs one.
            censored: True or 1 where the truth is above `y`, and -1 where it is below.
            entry: The time from which each row was seen, if some entered late.
            checkpoint: For Dask frames, a file from which an interrupted fit goes on.
        """
        X, y, name = self._training_rows(X, y)
        if self.likelihood == "classes":
            raise ValueError("MPSRegressor predicts numbers. For classes, use MPSClassifier.")
        try:
            if y.dtype.kind in "OUS":
                y = (y if is_sharded(y) else np.where(pd.isna(y), np.nan, y)).astype(float)
        except ValueError as error:
            raise ValueError(
                f"y must hold numbers ({error}). For classes, use MPSClassifier."
            ) from None
        record = {"exposure": exposure, "censored": censored, "entry": entry}
        self._fit(X, y, {"weights": sample_weight} | record, name, checkpoint)
        warn_if_needed(self.posterior_, "MPSRegressor")
        return self

    def _adopt(self, posterior: TablePosterior) -> None:
        super()._adopt(posterior)
        self.noise_std_ = posterior.table.typical_noise

    def predict(self, X: Any, return_std: bool = False, *, exposure: Any = None) -> Any:
        """The mean `(rows,)` and, if asked, the standard deviation of a new observation.

        After a fit to rows that are censored above, both count only up to the end of follow-up.
        """
        if is_sharded(X):
            options = {"return_std": return_std, "exposure": exposure}
            columns = ["mean", "std"] if return_std else None
            found = self._lazily("predict", X, columns, float, **options)
            if not return_std:
                return found
            return (found[:, 0], found[:, 1]) if is_array(X) else (found["mean"], found["std"])
        x = self._inputs(X)
        posterior = self.posterior_
        prediction = posterior.predict_with_exposure(x, exposure)
        if caveat := posterior.follow_up_caveat(prediction, exposure):
            warnings.warn(caveat, stacklevel=2)
        if return_std:
            return prediction.mean, prediction.observation_std
        return posterior.predict_mean(x) if exposure is None else prediction.mean

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        censored: Any = None,
        entry: Any = None,
    ) -> float:
        """The coefficient of determination, R². With censoring it is Harrell's concordance."""
        record = {"exposure": exposure, "censored": censored, "entry": entry}
        check_is_fitted(self)
        for name, fitted in self.posterior_.record._asdict().items():
            is_implied = name == "censored" and entry is not None
            if fitted is not None and record[name] is None and not is_implied:
                raise ValueError(
                    f"This model was fitted with {name}, so its score needs that too. To pass it "
                    "through cross-validation, call "
                    "sklearn.set_config(enable_metadata_routing=True)."
                )
        found = self._beside(X, y=y, weights=sample_weight, **record)
        if censored is None and entry is None:
            return r2_score(found["y"], found["predicted"], sample_weight=found.get("weights"))  # pyright: ignore
        predicted = found["predicted"]
        rows = as_rows(predicted[:, None], as_targets(found["y"], len(predicted)), found)
        return float(np.average(concordance_terms(predicted, rows), weights=rows.weights))


class MPSClassifier(ClassifierMixin, _TableEstimator):
    """Bayesian classification into 2 to 100 classes, whose labels may have any type.

    It has the arguments and attributes of `MPSRegressor`, less those about noise.

    Args:
        class_weight: `"balanced"`, or a dict from labels to positive numbers. A class's weight
            multiplies its odds in every prediction, and does not change what is learned. With
            `ordered`, it multiplies the weight of the class's rows.
        ordered: The labels from lowest to highest, if they have an order. One function and some
            cut points then give all the probabilities.

    Attributes:
        classes_: The labels, in the order of `predict_proba`.
    """

    def __init__(
        self,
        bond_dim: int | float | None = None,
        *,
        num_features: Any = None,
        lengthscale: Any = None,
        warp: bool = True,
        num_chains: int = 4,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        random_state: Any = 0,
        progress: bool = False,
        executor: Executor | None = None,
        minutes: float | None = None,
        class_weight: Any = None,
        ordered: Any = None,
        group_columns: Any = None,
    ) -> None:
        self.bond_dim = bond_dim
        self.class_weight = class_weight
        self.ordered = ordered
        self.num_features = num_features
        self.lengthscale = lengthscale
        self.warp = warp
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.random_state = random_state
        self.progress = progress
        self.executor = executor
        self.minutes = minutes
        self.group_columns = group_columns

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit. docs/regression.md gives the rule for weights. A row without a label is skipped."""
        X, y, name = self._training_rows(X, y)
        if is_sharded(y):
            parts = Shards.of(joined_partitions({"y": y}), self.executor)
            distinct = parts.map(_distinct).reduce(np.concatenate)
        else:
            distinct = y
        labels = pd.unique(distinct[~pd.isna(distinct)])
        if labels.dtype.kind in "fc":
            check_classification_targets(as_targets(labels, len(labels)))
        self._fit(X, y, {"weights": sample_weight}, name, checkpoint, likelihood="classes")
        if self.ordered is not None and len(labels) < len(self.ordered):  # Some have no row.
            labels = pd.Series([*labels, *self.ordered]).to_numpy()
        self._set_labels(labels)
        warn_if_needed(self.posterior_, "MPSClassifier")
        return self

    def _set_labels(self, labels: np.ndarray) -> None:
        places = match_labels(labels, self.posterior_.classes or ())
        labels = labels[places >= 0]  # Any other is a slip of letter case.
        labels = labels[np.unique(places[places >= 0], return_index=True)[1]]
        try:
            self._order = labels.argsort()
        except TypeError:  # Labels of mixed types keep the order of their text.
            self._order = np.arange(len(labels))
        self.classes_ = labels[self._order]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, `(rows, classes)`."""
        if is_sharded(X):
            return self._lazily("predict_proba", X, self.classes_, float)
        x = self._inputs(X)
        return self.posterior_.predict_encoded(x).probabilities[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class, `(rows,)`."""
        if is_sharded(X):
            return self._lazily("predict", X, None, self.classes_.dtype)
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose class is predicted."""
        found = self._beside(X, y=y, weights=sample_weight)
        return accuracy_score(found["y"], found["predicted"], sample_weight=found.get("weights"))  # pyright: ignore


def _distinct(_: int, arrays: dict[str, Any]) -> np.ndarray:
    return pd.unique(np.ravel(arrays["y"]))[: MAX_CLASSES + 2]


def _on_partition(
    estimator: Any, method: str, options: dict, empty: np.ndarray, **blocks: Any
) -> np.ndarray:
    if not len(blocks["X"]):
        return empty
    found = run_remotely(lambda own: getattr(estimator, method)(**own, **options), blocks)
    return np.transpose(found) if isinstance(found, tuple) else found


def _with_index(call: Callable, columns: Any, **blocks: Any) -> pd.Series | pd.DataFrame:
    found = call(**blocks)
    index = blocks["X"].index
    return pd.Series(found, index) if columns is None else pd.DataFrame(found, index, columns)


def _with_predictions(estimator: Any, X: Any, **columns: Any) -> dict[str, Any]:
    exposure = {"exposure": columns["exposure"]} if "exposure" in columns else {}
    return columns | {"predicted": estimator.predict(X, **exposure)}


def _beside_targets(estimator: Any, _: int, blocks: dict[str, Any]) -> pd.DataFrame | None:
    if not len(blocks["X"]):
        return None
    blocks = _with_predictions(estimator, **blocks)
    return pd.DataFrame({name: np.ravel(values) for name, values in blocks.items()})


def _concatenate(frames: list[pd.DataFrame | None]) -> pd.DataFrame | None:
    found = [frame for frame in frames if frame is not None]
    return pd.concat(found) if found else None


def _plain(value: Any) -> Any:
    """A setting as data that a file can hold. A dict becomes pairs, since its keys have types."""
    if isinstance(value, Mapping):
        return {"pairs": _plain(list(value.items()))}
    if isinstance(value, np.random.RandomState):
        return None
    if np.iterable(value) and not isinstance(value, str | bytes):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if value is None or isinstance(value, int | float) else str(value)


def _rebuilt(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(_rebuilt(value["pairs"]))
    return list(map(_rebuilt, value)) if isinstance(value, tuple | list) else value
