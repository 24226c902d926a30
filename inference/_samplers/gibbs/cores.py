"""Sweeps over any network that is linear in each of its cores, through its `visit_cores`.

A chain's own sweeps add what only a chain has: rows in blocks, neurons and sites' scales.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ....models._likelihoods.forms import NormalForm, RowTerms, Terms
from ....models._networks.base import Visit
from ....models._tensor.blocks import LinearBlock
from ..._runtime.streams import Streams
from ..conditional import draw_block
from ..linear_block import Approximation, BlockStep
from ..runner import Problem, State
from ..slice_sampling import slice_positive
from . import moves
from .gauge import gauge_period, move_gauge
from .sweeps import PLAIN, Style, cold_copies
from .tempering import Exchange


class _State(moves.SweepState):
    """It has no cursor, so `held` always has every function's values."""

    def values(self) -> np.ndarray:
        assert self.held is not None
        return self.held if self.likelihood.latent_shape else self.held[:, 0]


class CoreSweeps:
    """A batch of chains, with the arguments of `Sweeps`.

    Every array is seen with an axis for the functions, of size 1 where they share it.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Streams,
        start: State,
        *,
        ladder: Sequence[float] = (1.0,),
        num_annealed: int = 0,
        num_warmup: int = 0,
        style: Style = PLAIN,
    ) -> None:
        self.model, x, y = problem
        likelihood = problem.likelihood
        self.inputs = self.model.encode(x)
        self.num_columns = x.shape[1]
        self.num_functions = math.prod(likelihood.latent_shape)
        self._weights = {name: values.copy() for name, values in start.weights.items()}
        self._views = {
            name: self._weights[name].reshape(len(streams), -1, *weight.shape)
            for name, weight in self.model.weights_and_scales(x.shape[1]).items()
        }
        powers = np.tile(ladder, len(streams) // len(ladder))
        self.current = _State([], likelihood, y, dict(start.parameters), powers, streams)
        f = self.model.forward(self._weights, self.inputs)
        self.f = self.current.held = f.reshape(len(streams), self.num_functions, -1)
        self.num_rungs = len(ladder)
        self.num_adapting = num_warmup
        self.style = style
        self.count = 0
        self._block_steps = [BlockStep() for _ in range(self.num_functions + 1)]
        self.before_pass: list[moves.Move] = [moves.Anneal(num_annealed)] if num_annealed else []
        self.after_pass: list[moves.Move] = [Exchange(len(ladder))] if len(ladder) > 1 else []
        if likelihood.priors:
            self.after_pass.append(moves.move_parameters)
        if likelihood.num_own_weights:
            self.after_pass.append(functools.partial(moves.move_own_function, step=BlockStep()))

    def step(self) -> None:
        state = self.current
        state.adapting = self.count < self.num_adapting
        self.count += 1
        for move in self.before_pass:
            move(state)
        # Each over-relaxed draw reflects the function. A plain one keeps them from cancelling.
        for number, visit in enumerate(self.model.visit_cores(self._views, self.inputs)):
            relaxation = self.style.relaxation if number else 0.0
            for place, functions in self._groups(visit.core):
                self._move_core(visit, place, functions, relaxation)
        self._move_gauges()
        if "amplitude" in self.model.inferred_scales:
            self._move_amplitude()
        for move in self.after_pass:
            move(state)

    full_pass = step

    def weights(self) -> dict[str, np.ndarray]:
        """Of every copy. The next step may overwrite them."""
        return self._weights

    def state(self) -> State:
        return cold_copies(self.current, self._weights, self.num_rungs)

    def _groups(self, array: np.ndarray) -> list[tuple[int, slice]]:
        """Each place on an array's axis of functions, with the functions that it serves."""
        if array.shape[1] < self.num_functions:
            return [(0, slice(0, self.num_functions))]
        return [(k, slice(k, k + 1)) for k in range(self.num_functions)]

    def _move_core(self, visit: Visit, place: int, functions: slice, relaxation: float) -> None:
        state = self.current
        core = visit.core[:, place]
        flat = core.reshape(len(core), -1)
        block = LinearBlock(tuple(self._stack(factor, functions) for factor in visit.block.factors))
        offset = 0.0
        if np.ndim(visit.offset):
            offset = self._stack(np.expand_dims(visit.offset, -2), functions)[:, 0]
        form = self._form(functions)
        if state.likelihood.has_normal_form or state.heat > 0:
            spread = math.sqrt((1 + relaxation) / (1 - relaxation))
            drawn = draw_block(
                block, form._replace(target=form.target - offset), state.streams, spread
            )
            flat = relaxation * flat + (1 - relaxation) * drawn
        else:
            is_shared = functions.stop - functions.start > 1
            step = self._block_steps[-1 if is_shared else place]
            approximation = Approximation.of(block, step.form(form))._replace(offset=offset)
            flat = step.move(
                flat, approximation, self._terms(functions), state.streams, state.adapting
            )
        core[...] = flat.reshape(core.shape)
        self.f[:, functions] = (offset + block.apply(flat)).reshape(len(core), -1, self.f.shape[-1])

    def _stack(self, factor: np.ndarray, functions: slice) -> np.ndarray:
        """Some functions' rows side by side, `(chains, size, functions * rows)`."""
        factor = np.broadcast_to(factor, (*self.f.shape[:2], *factor.shape[-2:]))[:, functions]
        return factor.swapaxes(1, 2).reshape(len(factor), factor.shape[2], -1)

    def _form(self, functions: slice) -> NormalForm:
        state = self.current
        forms = []
        for state.index in range(functions.start, functions.stop):
            forms.append(state.normal_form())
        if len(forms) == 1:
            return forms[0]
        zeros = np.zeros(self.f[:, 0].shape)
        targets = np.hstack([form.target + zeros for form in forms])
        precisions = np.hstack([form.precision + zeros for form in forms])
        return NormalForm(targets, np.ones(len(zeros)), precisions)

    def _terms(self, functions: slice) -> RowTerms:
        state = self.current
        each = []
        for state.index in range(functions.start, functions.stop):
            each.append(state.terms())

        def terms(f: np.ndarray) -> Terms:
            parts = [own(values) for own, values in zip(each, np.hsplit(f, len(each)), strict=True)]
            return Terms(*map(np.hstack, zip(*parts, strict=True)))

        return terms

    def _move_gauges(self) -> None:
        """A label leg counts among its core's features."""
        for left, right, is_diagonal in self.model.bonds_of(self._views, self.num_columns):
            period = gauge_period(left, right, self.style.gauge_entries, self.f.shape[-1])
            turn, waiting = divmod(self.count, period)
            if waiting:
                continue
            rounds = range(0) if is_diagonal else range(turn, turn + 1)
            places = [slice(None)]
            if left.shape[1] == right.shape[1]:
                places = [slice(k, k + 1) for k in range(left.shape[1])]
            for place in places:
                move_gauge(left[:, place], right[:, place], self.current.streams, rounds)

    def _move_amplitude(self) -> None:
        """Given the weights, and then given its products with the linear block, as `move_scale`."""
        state = self.current
        prior = self.model.inferred_scales["amplitude"].distribution
        linear = self._views[self.model.linear]
        for place, functions in self._groups(self._views["amplitude"]):
            amplitude = self._views["amplitude"][:, place]
            f = self.f[:, functions].reshape(len(amplitude), -1) / amplitude[:, None]
            terms = self._form(functions).terms if state.heat > 0 else self._terms(functions)
            amplitude[...] = slice_positive(
                amplitude,
                prior,
                lambda new, f=f, terms=terms: terms(new[:, None] * f).value.sum(-1),
                state.streams,
            )
            self.f[:, functions] = (amplitude[:, None] * f).reshape(self.f[:, functions].shape)
            moves.trade_scale(amplitude, linear[:, functions], prior, state.streams)
