"""The columns that `suggest` adds to its picks."""

from collections.abc import Sequence

CHANCE = "chance_to_improve"


def figure_names(results: Sequence[str], others: Sequence[str]) -> list[str]:
    """One result has a plain `mean` and `std`, unless another column has such a name."""
    is_plain = len(results) == 1 and not {"mean", "std"} & {*others, *results}
    stems = [""] if is_plain else [f"{name}_" for name in results]
    return [*(f"{stem}{figure}" for stem in stems for figure in ("mean", "std")), CHANCE]


def find_figures(names: Sequence[str]) -> list[str]:
    """Those among these columns, from earlier picks. Without the chance, `mean` is a factor."""
    if CHANCE not in names:
        return []
    found = [CHANCE]
    before = list(names[: names.index(CHANCE)])
    while len(before) >= 2 and before[-2].endswith("mean"):
        stem = before[-2].removesuffix("mean")
        if before[-1] != f"{stem}std" or not (stem.endswith("_") or found == [CHANCE]):
            break
        found += before[-2:]
        before = before[:-2] if stem else []
    return found
