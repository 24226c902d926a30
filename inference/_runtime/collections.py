"""Several Dask collections as one, so that a row keeps its inputs, its target and its record.

Dask optimises each collection apart. Two columns of one frame can then get other partitions, and
each its own run of a shuffle, which leaves the rows in another order every time.
"""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_SHUFFLE = re.compile(r"diskshuffle|shuffle.?p2p|p2p.?shuffle|join.?p2p|hash.?join", re.IGNORECASE)
"""In the names of the tasks whose order of rows is left to chance."""
_REMEDY = "Take them as columns of one Dask frame, after any sort, shuffle, filter or merge."


def is_sharded(x: Any) -> bool:
    """Whether this is a Dask frame or array."""
    return "dask" in sys.modules and hasattr(x, "__dask_graph__") and hasattr(x, "to_delayed")


def is_array(collection: Any) -> bool:
    return hasattr(collection, "rechunk")


def joined_partitions(collections: dict[str, Any]) -> list:
    """For each partition, a delayed dict of the collections' blocks of rows."""
    first, *_ = collections
    for name, collection in collections.items():
        if not is_sharded(collection) or is_array(collection) != is_array(collections[first]):
            kind = "array" if is_array(collections[first]) else "frame"
            raise ValueError(f"{first} is a Dask {kind}, so {name} must be one too. {_REMEDY}")
    if is_array(collections[first]):
        return _of_arrays(collections)
    joined = map_frames(dict, collections, meta=(None, object))
    if _share_rows(*collections.values()):
        optimised = joined.optimize(fuse=False)
        if not _are_co_aligned(optimised.expr.dependencies()):  # It has copied a shared step.
            return joined.to_delayed(optimize_graph=False)
    return joined.to_delayed()


def map_frames(function: Callable[..., Any], frames: dict[str, Any], meta: Any) -> Any:
    """One frame, of the function's results on each partition. It takes the blocks by name."""
    import dask.dataframe as dd

    first, *others = frames.values()
    share_rows = _share_rows(*frames.values())
    share_index = first.known_divisions and all(own.divisions == first.divisions for own in others)
    if not (share_rows or share_index):
        raise ValueError(f"The rows of {' and '.join(frames)} cannot be shown to match. {_REMEDY}")
    call = functools.partial(_on_blocks, function, list(frames), share_rows)
    return dd.map_partitions(call, *frames.values(), meta=meta, enforce_metadata=False)


def _share_rows(*frames: Any) -> bool:
    """Whether they come from one frame, partition by partition."""
    return _are_co_aligned([frame.expr for frame in frames])


def _are_co_aligned(expressions: list) -> bool:
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return are_co_aligned(*expressions)


def _on_blocks(
    function: Callable[..., Any], names: list[str], share_rows: bool, *blocks: Any
) -> Any:
    """Frames of different origins match by their index, which must then name each row."""
    first, *others = blocks
    is_alike = all(block.index.equals(first.index) for block in others)
    if not is_alike or not (share_rows or first.index.is_unique):
        raise ValueError(f"The index does not match the rows of {' and '.join(names)}. {_REMEDY}")
    return function(**dict(zip(names, blocks, strict=True)))


def _of_arrays(arrays: dict[str, Any]) -> list:
    """Arrays match by position. Their graphs stay as they are, so what they share runs once."""
    from dask.delayed import delayed

    names = " and ".join(arrays)
    shuffles = {frozenset(filter(_is_shuffle, own.__dask_graph__())) for own in arrays.values()}
    if len(shuffles) > 1:
        raise ValueError(f"{names} come from different runs of a shuffle. {_REMEDY}")
    sizes = [own.chunks[0] for own in arrays.values()]
    are_known = not np.isnan(np.concatenate(sizes)).any()
    if len({*map(sum if are_known else len, sizes)}) > 1:
        raise ValueError(f"{names} differ in their {'rows' if are_known else 'chunks'}. {_REMEDY}")
    blocks = []
    for array in arrays.values():
        chunks: dict[int, Any] = {a: -1 for a in range(1, array.ndim) if array.numblocks[a] > 1}
        if are_known:
            chunks[0] = sizes[0]
        whole = array.rechunk(chunks) if chunks else array
        blocks.append(whole.to_delayed(optimize_graph=False).ravel())
    each = zip(*blocks, strict=True)
    return [delayed(dict)(**dict(zip(arrays, own, strict=True))) for own in each]


def _is_shuffle(key: Any) -> bool:
    return bool(_SHUFFLE.search(str(key[0] if isinstance(key, tuple) else key)))
