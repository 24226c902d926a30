"""The one rule that names and matches categories and classes, wherever they come from."""

import numbers
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

_TRUTH = {"true": "1", "false": "0"}
_RARE = 0.1
"""A spelling is rare if one row has it, or at most this share of those with the usual one."""


def label(value: object) -> str:
    """A value as text. A whole float is written as a whole number."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return repr(float(value)).removesuffix(".0")
    return str(value).strip()


def label_key(text: str) -> str:
    """What labels share if they name one category: `3` and `3.0`, or `True`, `TRUE` and `1`."""
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return _TRUTH.get(text.lower()) or re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def distinct_labels(values: Iterable[object]) -> tuple[str, ...]:
    """One label for each category, sorted as numbers if all are."""
    texts = sorted(map(label, values), reverse=True)
    by_key = {label_key(text): text for text in texts}  # The first in order of its spellings stays.
    if all(re.fullmatch(r"-?\d+(\.\d+)?", key) for key in by_key):
        return tuple(sorted(by_key.values(), key=lambda text: (float(label_key(text)), text)))
    return tuple(sorted(by_key.values()))


def case_slips(values: Sequence[object], counts: Sequence[int]) -> dict[str, str]:
    """The rare labels that differ from a common one in letter case alone, each with that one.

    Case tells labels apart if two of one word's spellings are common, or if there is no other word.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(map(label, values), counts, strict=True):
        spellings[label_key(text).casefold()][text] += count
    slips = {}
    for own in spellings.values() if len(spellings) > 1 else ():
        (usual, most), *others = own.most_common()
        others = [(text, count) for text, count in others if label_key(text) != label_key(usual)]
        if all(count < most and count <= max(1, _RARE * most) for _, count in others):
            slips |= {text: usual for text, _ in others}
    return slips


def count_labels(cells: pd.Series) -> tuple[tuple[str, ...], dict[str, str]]:
    """A training column's labels, and its `case_slips`, which are not among them."""
    counts = cells.value_counts(sort=False)
    counts = counts[counts > 0]
    slips = case_slips(counts.index.tolist(), counts.tolist())  # pyright: ignore
    return tuple(text for text in distinct_labels(counts.index) if text not in slips), slips  # pyright: ignore


def match_labels(values: Iterable[object], known: Sequence[str]) -> np.ndarray:
    """Each value's place among the `known` labels, or -1. The same spelling comes first."""
    exact = {text: place for place, text in enumerate(known)}
    alike = {label_key(text): place for text, place in exact.items()}
    texts = map(label, values)
    return np.array([exact.get(text, alike.get(label_key(text), -1)) for text in texts], int)


def match_loosely(values: Sequence[object], known: Sequence[str]) -> np.ndarray:
    """`match_labels`, and else the one known label that differs in letter case alone."""
    places = match_labels(values, known)
    if (places >= 0).all():
        return places
    only = {}
    for place, text in enumerate(known):
        key = label_key(text).casefold()
        only[key] = -1 if key in only else place
    for row in np.flatnonzero(places < 0).tolist():
        places[row] = only.get(label_key(label(values[row])).casefold(), -1)
    return places
