"""A random kernel's randomness as standard normal sites, and its extension to new rows.

A Wishart draw is `T' T` for Bartlett's upper triangular `T`. Above the diagonal its entries are
standard normal, and the square of diagonal entry `i` is chi-squared with `degrees - i`. The site
holds the entries above the diagonal row by row, and then the diagonal's standardised logarithms.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...models._arrays import Array, namespace
from ...models._networks.parts.random_kernel import Normals, Whitened, Wishart
from ...models._priors import Weight
from .draws import draw_weights


def site(source: Any, num_rows: int) -> Weight:
    """The array that holds a `Wishart`, `Normals` or `Weight` at the training rows."""
    if isinstance(source, Wishart):
        height = min(source.degrees, num_rows)
        return Weight((height * num_rows - height * (height - 1) // 2,))
    return Weight((source.num_units, num_rows)) if isinstance(source, Normals) else source


def log_correction(source: Any, values: Array, num_rows: int) -> Array:
    """What the site's log density has beyond a standard normal's, up to a constant."""
    if not isinstance(source, Wishart):
        return 0.0
    degrees = _diagonal_degrees(source, num_rows)
    scores = values[..., -len(degrees) :]
    logs = scores * np.sqrt(2 / degrees)  # Of each square over its mean.
    return (degrees * (logs - namespace(values).expm1(logs)) + scores**2).sum(-1) / 2


def draw_sites(
    sources: Mapping[str, Any], num_rows: int, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """From their prior."""
    sites = draw_weights({name: site(own, num_rows) for name, own in sources.items()}, count, rng)
    for name, source in sources.items():
        if isinstance(source, Wishart):
            degrees = _diagonal_degrees(source, num_rows)
            squares = rng.chisquare(degrees, (count, len(degrees)))
            sites[name][:, -len(degrees) :] = np.log(squares / degrees) * np.sqrt(degrees / 2)
    return sites


def assemble(sources: Mapping[str, Any], sites: Mapping[str, Array], num_rows: int) -> dict:
    """The argument of `random_kernel` at the training rows."""
    random = {}
    for name, source in sources.items():
        if isinstance(source, Wishart):
            random[name] = Whitened(_triangle(source, sites[name], num_rows))
        else:
            random[name] = Whitened(sites[name]) if isinstance(source, Normals) else sites[name]
    return random


def fresh_numbers(
    sources: Mapping[str, Any], num_draws: int, num_rows: int, rng: np.random.Generator
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each draw, the prior's numbers for one new row: `Whitened`'s `fresh` and `beyond`."""
    numbers = {}
    for name, source in sources.items():
        if isinstance(source, Wishart):
            height = min(source.degrees, num_rows)
            beyond = 2 * rng.standard_gamma((source.degrees - height) / 2, num_draws)
            numbers[name] = rng.standard_normal((num_draws, height)), beyond
        elif isinstance(source, Normals):
            numbers[name] = rng.standard_normal((num_draws, source.num_units)), np.zeros(num_draws)
    return numbers


def extend(source: Any, drawn: Any, num_new: int, rng: np.random.Generator) -> Any:
    """Make new rows anchors too. Their entries are prior draws, since no data inform them."""
    if not isinstance(drawn, Whitened):
        return drawn
    count, height, num_rows = drawn.anchored.shape
    total = num_rows + num_new
    full_height = min(source.degrees, total) if isinstance(source, Wishart) else height
    extended = np.zeros((count, full_height, total))
    extended[:, :height, :num_rows] = drawn.anchored
    extended[:, :, num_rows:] = rng.standard_normal((count, full_height, num_new))
    if isinstance(source, Wishart):
        new = np.arange(height, full_height)
        extended[:, new, new] = np.sqrt(rng.chisquare(source.degrees - new, (count, len(new))))
        extended = np.triu(extended)
    return Whitened(extended)


def _diagonal_degrees(source: Wishart, num_rows: int) -> np.ndarray:
    return float(source.degrees) - np.arange(min(source.degrees, num_rows))


def _triangle(source: Wishart, values: Array, num_rows: int) -> Array:
    xp = namespace(values)
    degrees = _diagonal_degrees(source, num_rows)
    height = len(degrees)
    diagonal = np.sqrt(degrees) * xp.exp(values[..., -height:] / np.sqrt(2 * degrees))
    entries = xp.concatenate([values[..., :-height], diagonal, 0 * diagonal[..., :1]], -1)
    num_above = values.shape[-1] - height
    places = np.full((height, num_rows), values.shape[-1])  # The zero at the end.
    places[np.triu_indices(height, 1, num_rows)] = np.arange(num_above)
    places[np.diag_indices(height)] = num_above + np.arange(height)
    return entries[..., places]
