"""A file that lets an interrupted fit go on. It holds plain arrays."""

import io
import os
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data._destination import Output, prepare

_MARK = "tngp_checkpoint"
"""The name of the array that holds the key."""


class Checkpoint(NamedTuple):
    """Without a path, nothing is kept."""

    path: str | os.PathLike[str] | None = None
    key: str = ""
    """A digest of the rows and the settings."""

    def prepare(self) -> None:
        """Refuse a place that cannot be used, before the work."""
        if self.path is not None:
            prepare([_output(self.path)])

    def load(self) -> dict[str, np.ndarray]:
        if self.path is None or not os.path.exists(self.path) or not os.path.getsize(self.path):
            return {}
        try:
            with np.load(self.path, allow_pickle=False) as file:
                arrays = dict(file)
            key = arrays.pop(_MARK)
        except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
            raise ValueError(
                f"{os.fspath(self.path)!r} is damaged, or is no checkpoint. Delete or move it."
            ) from None
        if key != self.key:
            message = "is for other rows or settings, so this fit starts afresh."
            warnings.warn(f"The checkpoint {os.fspath(self.path)!r} {message}", stacklevel=2)
        return arrays if key == self.key else {}

    def save(self, arrays: dict[str, np.ndarray]) -> None:
        if self.path is not None:
            np.savez(buffer := io.BytesIO(), **{_MARK: self.key}, **arrays)  # pyright: ignore
            _output(self.path).write(buffer.getbuffer())

    def remove(self) -> None:
        if self.path is not None:
            _output(self.path).check().unlink(missing_ok=True)


def _output(path: str | os.PathLike[str]) -> Output:
    return Output(path, "a checkpoint", _is_marked)


def _is_marked(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_MARK}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False
