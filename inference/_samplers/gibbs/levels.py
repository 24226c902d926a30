"""A core's exact draw at a site whose features are a constant and indicators of levels.

Each row has one level. So given the constant's slice, the levels' slices are independent, and time
is linear in their number.
"""

import numpy as np

from ....models._likelihoods.forms import NormalForm
from ..._runtime.linalg import add_noise
from ..._runtime.streams import Streams
from ..conditional import draw_from_sums
from .binned import BinnedRows
from .cursor import Cursor


def has_levels(cursor: Cursor) -> bool:
    rows = cursor.rows
    return isinstance(rows, BinnedRows) and rows.has_levels[cursor.site]


def core_sums(cursor: Cursor, form: NormalForm) -> tuple[np.ndarray, np.ndarray]:
    """All that a draw of the current core needs of the rows. They add up over blocks of rows."""
    rows = cursor.rows
    if not (isinstance(rows, BinnedRows) and has_levels(cursor)):
        return cursor.sums(form)
    moments = [each.at_knots() for each in rows.moments(cursor.site, cursor.blocks(), form)]
    products, projections = zip(*moments, strict=True)
    return np.array(products), np.array(projections)


def draw_given(
    cursor: Cursor,
    sums: tuple[np.ndarray, np.ndarray],
    variance: np.ndarray,
    streams: Streams,
    spread: float = 1.0,
) -> np.ndarray:
    """The current core, from `core_sums`, which are overwritten. `spread` is `draw_block`'s."""
    if not has_levels(cursor):
        return draw_from_sums(*sums, variance, streams, spread)
    products, projections = sums
    rows = cursor.rows
    site = cursor.site
    noise = variance
    assert isinstance(rows, BinnedRows)
    table = rows.table(site, cursor.multipliers(site), len(products))
    knots = abs(rows.structure.feature_map.values[site][1:]).argmax(1)
    constant = table[:, 0, :, None]
    own = table[:, 1:].sum(1)[..., None]
    first = np.zeros((len(products), 0, products.shape[-1]))
    if not cursor.layout.residual[site]:  # The constant's slice, with the levels' integrated out.
        variance = np.broadcast_to(noise[:, None], own.shape[:2])
        matrices, variance = add_noise(own[..., None] ** 2 * products, variance)
        both = np.concatenate([constant[..., None] * products, projections[..., None]], -1)
        solved = np.linalg.solve(matrices, both)
        joint = ((variance[..., None] * constant)[..., None] * solved).sum(1)
        first = draw_from_sums(joint[..., :-1].copy(), joint[..., -1], noise, streams, spread)
        projections = projections - constant * (products @ first[:, None, :, None])[..., 0]
        first = first[:, None]
    own = own[:, knots]
    variance = noise.repeat(len(knots))
    sums = (
        np.concatenate(own[..., None] ** 2 * products[:, knots]),
        np.concatenate(own * projections[:, knots]),
    )
    levels = draw_from_sums(*sums, variance, streams.repeated(len(knots)), spread)
    return np.concatenate([first, levels.reshape(len(first), len(knots), -1)], 1)
