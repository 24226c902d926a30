"""The one rule that names and matches categories and classes, wherever they come from."""

import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

_TRUTH = {"true": "1", "false": "0"}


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
