"""`Network`: three public methods make a NumPyro model, its kernel and all that `fit` needs."""

import abc
import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import tinygp

from .._arrays import Array, Frozen, exact_products, is_traced, namespace
from .._checks import (
    NoFormula,
    as_choice,
    as_count,
    as_inputs,
    as_scale,
    require_in_range,
)
from .._likelihoods.base import Likelihood
from .._likelihoods.gaussian import Gaussian
from .._likelihoods.outputs import for_outputs
from .._priors import ScalePrior, Weight
from .._tensor.blocks import LinearBlock
from .._tensor.layout import MPSLayout
from .parts.limit_kernel import LimitKernel
from .parts.random_kernel import Gram, Randomness
from .parts.sites import ForEachFunction, sample_weights, select_weights

Weights = Mapping[str, Array]
TRACE = 1e-9
"""In a widened network it stands for 0, at which a gauge move would be undefined."""


class Multilinear(NamedTuple):
    """The structure of a network whose output is linear in every core of a chain.

    Either `feature_map` fixes the features, or site `k`'s features are
    `featurise(weights[feature_weights][k], weights, inputs)`, where `weights` gives only scales.
    """

    layout: MPSLayout
    amplitude: float
    feature_map: Any = None
    feature_weights: str | None = None
    featurise: Callable[[Array, Weights, Array], Array] | None = None


class Visit(NamedTuple):
    """A core as a view of its weights, and the linear map from it to the function."""

    core: np.ndarray
    block: LinearBlock
    offset: np.ndarray | float = 0.0
    """The part of the function that does not depend on the core."""


class Bond(NamedTuple):
    """Views of two cores, which share the first's last axis and the second's last but one."""

    left: np.ndarray
    right: np.ndarray
    is_diagonal: bool = False
    """Whether other cores share that index too. A gauge can then only rescale it."""


class Network(Frozen):
    """Base of the architectures. An instance is frozen, and is a NumPyro model.

    A subclass declares its fields like a dataclass, with whole numbers as
    `equinox.field(static=True)`. It sets `widths` and `linear`, and writes `weights`,
    `linear_block` and `covariance` in JAX, for one draw. docs/extending.md builds one.
    """

    likelihood: Likelihood = eqx.field(default_factory=Gaussian, kw_only=True)
    num_outputs: int = eqx.field(static=True, default=1, kw_only=True)
    _scale_priors: tuple[tuple[str, ScalePrior], ...] = eqx.field(
        static=True, init=False, repr=False
    )

    widths: ClassVar[tuple[str, ...]]
    """The fields that must all grow for the GP limit."""
    linear: ClassVar[str]
    """The name of the weights that the output is linear in."""
    scales: ClassVar[tuple[str, ...]] = ()
    """The positive fields that `fit_hyperparameters` may tune. Each may also be given a prior."""
    output_scales: ClassVar[tuple[str, ...]] = ()
    """Those of them that are known to multiply the output."""
    scaled_weights: ClassVar[Mapping[str, tuple[str, slice]]] = {}
    """For a scale that enters only as a factor on some weights: their array, and their stretch of
    its last axis."""

    def __post_init__(self) -> None:
        self.num_outputs = as_count(self.num_outputs, "num_outputs")
        self.likelihood = for_outputs(self.likelihood, self.num_outputs)
        self._scale_priors = ()
        for name in ("widths", "linear"):
            if not hasattr(self, name):
                raise TypeError(f"{type(self).__name__} must set the class attribute {name!r}.")
        static = [field.name for field in dataclasses.fields(self) if field.metadata.get("static")]
        for name in self.widths:
            if name not in static:
                raise TypeError(f"Declare the width {name!r} with equinox.field(static=True).")
            setattr(self, name, self._as_width(getattr(self, name), name))
        for name in self.scales:
            setattr(self, name, self._as_scale(getattr(self, name), name))

    # What a subclass writes.

    @abc.abstractmethod
    def weights(self, num_columns: int) -> dict[str, Weight]:
        """Each array of weights, by its sample site's name. It may refuse so many columns."""

    @abc.abstractmethod
    def linear_block(self, weights: Weights, x: Array) -> LinearBlock:
        """The map from the weights named `linear` to `f` at `(rows, columns)`, given the others."""

    @abc.abstractmethod
    def covariance(self, x1: Array, x2: Array) -> Array:
        """The limit GP's kernel between two arrays `(rows, columns)`, `(rows 1, rows 2)`."""

    # What follows from that.

    @exact_products()
    def __call__(self, x: Any, y: Any = None) -> None:
        """The NumPyro model. It samples the weights and the likelihood's sites, and records `f`."""
        x = as_inputs(x)
        y = None if y is None else self.likelihood.read_targets(y, len(x))
        self.sample_model(self.check_and_encode(x), self.likelihood.at_rows(x), y)

    @exact_products()
    def latent(self, x: Any, name: str | None = None) -> Array:
        """Sample the weights inside your own NumPyro model, and return the function, `(rows,)`.

        With several classes or outputs, here and in `apply`, a last axis holds them.

        Args:
            name: The sample sites are called `NAME/...`, and `NAME/f` records the result. Each
                network in a model needs its own name.
        """
        inputs = self.check_and_encode(as_inputs(x))
        if name is None:
            return self._sample_and_record(inputs).T
        with numpyro.handlers.scope(prefix=name):
            return self._sample_and_record(inputs).T

    @exact_products()
    def apply(self, weights: Weights, x: Any, name: str | None = None) -> Array:
        """The function at the rows of `x`: pure JAX, for `grad`, `jit` and `vmap`.

        Args:
            weights: Arrays by name, as `posterior.weights()` and `mcmc.get_samples()` give
                them. Others are ignored, and leading axes such as draws are kept.
            name: The name that `latent` was given.

        Returns:
            Shape `(..., rows)`, at the caller's precision.
        """
        x = as_inputs(x)
        own, batch = select_weights(self.sample_sites(x.shape[1]), weights, name)
        forward = functools.partial(self.forward_one_draw, inputs=jnp.asarray(self.encode(x)))
        for _ in batch:
            forward = jax.vmap(forward)
        return self.rows_first(forward(own))

    def limit_kernel(self) -> tinygp.kernels.Kernel:
        """The covariance of the GP that this network tends to as its widths grow."""
        self.require_fixed_scales()
        return LimitKernel(self)

    def with_width(self, width: int, *, fixed: Collection[str] = ()) -> Self:
        """A copy in which every width that the GP limit needs is `width`.

        Args:
            fixed: The names of widths to leave as they are, such as `"phys_dim"`.
        """
        fixed = [fixed] if isinstance(fixed, str) else fixed
        held = [as_choice(name, "Each name in fixed", self.widths) for name in fixed]
        swept = [name for name in self.widths if name not in held]
        if not swept:
            raise ValueError(
                f"fixed holds every width of {type(self).__name__}. Leave one to vary."
            )
        return dataclasses.replace(self, **dict.fromkeys(swept, as_count(width, "width")))

    # The NumPyro model, on `inputs` from `encode`, which samplers compute once.

    def sample_model(self, inputs: Array, likelihood: Likelihood, y: Array, **options: Any) -> None:
        """The function from its prior, and then `y` from the likelihood, with its options."""
        f = self._sample_and_record(inputs)
        likelihood.observe(f, y, **options)

    def _sample_and_record(self, inputs: Array) -> Array:
        f = self.sample_each_function(inputs)
        return jnp.asarray(numpyro.deterministic("f", f.T)).T

    def sample_each_function(self, inputs: Array) -> Array:
        """All that the likelihood reads, `(*latent_shape, rows)`."""
        with ForEachFunction(self.sample_sites(self.num_columns(inputs))):
            return self.sample_function(inputs)

    def sample_function(self, inputs: Array) -> Array:
        """The generative story of one function. Each built-in network's file opens with its own."""
        return self.forward_one_draw(sample_weights(self.encoded_weights(inputs)), inputs)

    def weights_and_scales(self, num_columns: int) -> dict[str, Weight]:
        """What one function depends on: `weights`, and the scales that have a prior."""
        weights = self.weights(num_columns)
        scales = self.inferred_scales
        return weights | {name: Weight((), scales[name]) for name in scales if name not in weights}

    def sample_sites(self, num_columns: int) -> dict[str, Weight]:
        """Those, with a first axis wherever the likelihood's functions have their own."""
        latents = self.likelihood.latent_shape
        shapes = self.weights_and_scales(num_columns)
        own = [self.linear] if self.has_label_leg else shapes
        return shapes | {n: Weight((*latents, *shapes[n].shape), shapes[n].prior) for n in own}

    def forward_one_draw(self, weights: Weights, inputs: Array) -> Array:
        """The functions of one draw of `sample_sites` in JAX, `(*latents, rows)`."""
        forward = functools.partial(self.forward, inputs=inputs)
        apart = self.likelihood.latent_shape and not self.has_label_leg
        return (jax.vmap(forward) if apart else forward)(weights)

    def rows_first(self, f: Array) -> Array:
        """From `(..., *latents, rows)` to the public order, `(..., rows, *latents)`."""
        return f.mT if self.likelihood.latent_shape else f

    def check_and_encode(self, x: Array) -> Array:
        self.weights(x.shape[1])
        if not is_traced(x, self):
            self.check_draws(x, jnp.result_type(float))
        return jnp.asarray(self.encode(x))

    # What inference calls. The arrays come from NumPy or JAX, and NumPy weights may lead with batch
    # axes. These defaults go through the public methods; `NumPyNetwork` needs no compilation.

    def encode(self, x: Array) -> Array:
        """Turn `(rows, columns)` into `inputs`, with rows last."""
        return x.T

    def num_columns(self, inputs: Array) -> int:
        return len(inputs)

    def encoded_weights(self, inputs: Array) -> dict[str, Weight]:
        """`weights_and_scales`, for the columns behind these `inputs`."""
        return self.weights_and_scales(self.num_columns(inputs))

    def encoded_block(self, weights: Weights, inputs: Array) -> LinearBlock:
        """`linear_block`, for the weights as they are drawn."""
        others = {
            name: weights[name] for name in self.encoded_weights(inputs) if name != self.linear
        }
        xp = namespace(inputs, *others.values())
        return jax.tree.map(xp.asarray, _batched_block(self, others, xp.array(inputs)))

    @exact_products()
    def kernel_matrix(self, x1: Array, x2: Array | None) -> Array:
        """The limit kernel's matrix, or its diagonal at `x1` if `x2` is None."""
        typical = self.with_scales({n: prior.median for n, prior in self.inferred_scales.items()})
        if is_traced(x1, x2, self):
            return _covariance(typical, x1, x2)
        with jax.ensure_compile_time_eval():
            return np.array(_covariance(typical, *jax.tree.map(np.array, (x1, x2))), float)

    def forward(self, weights: Weights, inputs: Array) -> Array:
        """The function values, `(..., rows)`."""
        linear = weights[self.linear]
        own = self.encoded_weights(inputs)[self.linear].shape
        flat = linear.reshape(*linear.shape[: linear.ndim - len(own)], -1)
        block = self.encoded_block(weights, inputs)
        return (block.shared() if self.has_label_leg else block).apply(flat)

    def floats_per_row(self, num_columns: int) -> int:
        """About how many numbers `forward` holds at once, for one row and one draw."""
        return 2 * sum(weight.size for weight in self.weights(num_columns).values())

    def _as_width(self, value: Any, name: str) -> Any:
        return as_count(value, name)

    def _as_scale(self, value: Any, name: str) -> Any:
        if isinstance(value, dist.Distribution):
            return self._infer_scale(name, value, name)
        return as_scale(value, name, allow_zero="bias" in name)

    def _infer_scale(self, site: str, distribution: Any, argument: str) -> Any:
        """Record the prior of a scale, and return its checked distribution."""
        prior = ScalePrior.of(distribution, argument)
        self._scale_priors += ((site, prior),)
        return prior.distribution

    @property
    def smallest_width(self) -> int:
        """The smallest of the widths."""
        return min(jax.tree.leaves([getattr(self, name) for name in self.widths]), default=1)

    @property
    def width_label(self) -> str:
        sizes = {name: getattr(self, name) for name in self.widths}
        if len(set(jax.tree.leaves(sizes))) <= 1:
            return f"width {self.smallest_width:,}"
        return ", ".join(f"{name} {size}" for name, size in sizes.items())

    # Structure and theory that a network may have.

    @property
    def has_label_leg(self) -> bool:
        """Whether the likelihood's functions share all but the weights named `linear`."""
        return self.num_outputs > 1

    @property
    def inferred_scales(self) -> dict[str, ScalePrior]:
        """The priors of the scales that have one, by their sample sites' names."""
        return dict(self._scale_priors)

    def scale_weights(self, num_columns: int) -> dict[str, Weight]:
        """Those scales, for one function."""
        return {name: self.weights_and_scales(num_columns)[name] for name in self.inferred_scales}

    def typical_scale(self, name: str) -> Array:
        """A scale's value, or its prior's median."""
        prior = self.inferred_scales.get(name)
        return prior.median if prior else getattr(self, name)

    def drawn_scale(self, weights: Weights, name: str) -> Array:
        """A scale's value, or its draws among the `weights`, `(...)`."""
        return weights[name] if name in self.inferred_scales else getattr(self, name)

    def with_scales(self, values: Mapping[str, Array]) -> Self:
        """A copy with a value for each scale that has a prior. It checks nothing, so is quick."""
        if not values:
            return self
        fixed = copy.copy(self)
        for name, value in {**values, "_scale_priors": ()}.items():
            object.__setattr__(fixed, name, value)
        return fixed

    def require_fixed_scales(self) -> None:
        if names := list(self.inferred_scales):
            raise NoFormula(
                f"With a prior on {' and '.join(names)}, the limit is a mixture of GPs, and has no "
                "one kernel or formula. Give a number in its place. `fit` takes the prior."
            )

    def multilinear(self, num_columns: int) -> Multilinear | None:
        """The chain, if the output is linear in each of its cores."""
        return None

    def visit_cores(self, weights: Weights, inputs: Array) -> Iterator[Visit]:
        """Each core that the output is linear in, given the others, if `is_multilinear`.

        The caller may change a core in place before it asks for the next.
        """
        raise NotImplementedError

    def bonds_of(self, weights: Weights, num_columns: int) -> Iterator[Bond]:
        """The pairs of cores between which a gauge can move."""
        raise NotImplementedError

    @property
    def is_multilinear(self) -> bool:
        """Whether all its weights are cores, which `visit_cores` walks over."""
        return False

    def largest_core(self, num_columns: int) -> int:
        """The most weights that one exact draw moves."""
        layout = self.layout(num_columns)
        return layout.largest_core if layout else self.weights(num_columns)[self.linear].size

    def keep_function(self, weights: Weights, narrow: Any) -> None:
        """Adjust weights that end with those of `narrow`, in place, to compute its function."""

    def site_features(self, weights: Weights, inputs: Array) -> Array:
        """What each site's core is contracted with, `(..., sites, features, rows)`."""
        raise ValueError(f"{type(self).__name__} has no sites, and so no features.")

    def layout(self, num_columns: int) -> MPSLayout | None:
        """The chain, if the network contains one."""
        return None

    def randomness(self, num_columns: int) -> dict[str, Any]:
        """What `random_kernel` depends on, by name: a `Wishart`, `Normals` or `Weight`."""
        raise NoFormula(f"{type(self).__name__} has no random kernel without its weights.")

    def random_kernel(self, random: Randomness, inputs: Array, num_anchors: int) -> Gram:
        """The covariance of `f`, given everything but the last linear block."""
        raise NotImplementedError

    def four_point(self, x: np.ndarray) -> float:
        """The prior's fourth moment across four rows."""
        raise NoFormula(f"{type(self).__name__} has no formula for its fourth moments.")

    def kurtosis(self, x: np.ndarray) -> np.ndarray:
        """The prior's kurtosis at each row; NaN where it has no variance."""
        raise NoFormula(f"{type(self).__name__} has no formula for its kurtosis.")

    def convergence_order(self) -> int:
        """The distance from the GP falls as this power of the width."""
        return 1

    # The range of floating point.

    def log_variance(self, x: np.ndarray) -> np.ndarray:
        """The log variance, at each row, of the value that is at risk of under- or overflow."""
        with np.errstate(divide="ignore"):
            return np.log(self.kernel_matrix(x, None))

    def _log_shrinkage(self, x: np.ndarray) -> float:
        """How far the log of a typical draw lies below the log of the standard deviation."""
        layout = self.layout(x.shape[1])
        return layout.log_shrinkage(0.0) if layout else 0.0

    def check_draws(self, x: np.ndarray, dtype: Any) -> None:
        """Refuse inputs at which draws would silently be 0 or infinite."""
        log_std = self.log_variance(x) / 2
        require_in_range(log_std, dtype, "The prior's standard deviation")
        typical = log_std - self._log_shrinkage(x)
        require_in_range(typical, np.float64, "A typical prior draw")
        if ((typical < np.log(np.finfo(dtype).tiny)) & np.isfinite(typical)).any():
            warnings.warn(
                f"Typical draws of this long chain are too small for {np.dtype(dtype)} and round "
                "to 0. Work inside jax.enable_x64(True), or widen the bonds.",
                RuntimeWarning,
                stacklevel=4,
            )

    def check_kernel(self, x: np.ndarray, dtype: Any = np.float64) -> None:
        """Refuse inputs that the network cannot read, or whose variance `dtype` cannot hold."""
        self.weights(x.shape[1])
        require_in_range(self.log_variance(x), dtype, "The kernel")

    def find_overrides(self) -> list[str]:
        """The methods that a subclass replaced, although inference would not run its version."""
        sealed = ("__call__", "latent", "apply")
        return [name for name in sealed if defining_class(self, name) is not Network]


def defining_class(model: Network, name: str) -> type:
    """The class whose version of this attribute `model` has."""
    return next(kind for kind in type(model).__mro__ if name in vars(kind))


def require_network(model: Any) -> None:
    """Refuse anything but a network whose definition inference can follow."""
    if not isinstance(model, Network):
        raise ValueError(f"model must be a network from tngp.models, but got {model!r}.")
    if names := model.find_overrides():
        raise ValueError(
            f"{type(model).__name__} overrides {', '.join(names)}, which tngp's samplers and "
            "theory would not follow. For another architecture, subclass Network and write "
            "weights, linear_block and covariance. For a larger model, call latent() in your own "
            "NumPyro model."
        )


@jax.jit
def _batched_block(model: Network, others: Weights, inputs: Array) -> LinearBlock:
    shapes = model.encoded_weights(inputs)
    num_rows = inputs.shape[-1]
    linear = shapes[model.linear]

    def one_draw(drawn: Weights) -> LinearBlock:
        standard = {name: values / shapes[name].prior.std for name, values in drawn.items()}
        scales = {name: standard.pop(name) for name in model.inferred_scales}
        block = model.with_scales(scales).linear_block(standard, inputs.T)
        found = [jnp.shape(factor) for factor in block.factors]
        if any(shape[1:] != (num_rows,) for shape in found) or block.size != linear.size:
            raise ValueError(
                f"{type(model).__name__}.linear_block must give a tuple of factors (size, "
                f"{num_rows}) whose sizes multiply to {linear.size}, but gave {found}."
            )
        return block.scaled(jnp.full(1, 1 / linear.prior.std))

    depth = max((values.ndim - len(shapes[n].shape) for n, values in others.items()), default=0)
    for _ in range(depth):
        one_draw = jax.vmap(one_draw)
    return one_draw(others)


@jax.jit
def _covariance(model: Network, x1: Array, x2: Array | None) -> Array:
    if x2 is None:
        return jax.vmap(lambda row: model.covariance(row[None], row[None])[0, 0])(x1)
    return model.covariance(x1, x2)
