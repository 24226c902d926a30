"""Open a table by the kind of its file."""

import importlib.util
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .columns import PARQUET_SUFFIXES, Dataset, Reading, Source, name_key
from .delimited import open_text

_WORKBOOK_SIGNATURES = (b"\xd0\xcf\x11\xe0", b"PK\x03\x04")
"""The first bytes of a compound file and of a zip archive."""


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES or path.is_dir()


def is_text(path: Path) -> bool:
    return not (is_parquet(path) or _is_workbook(path))


@contextmanager
def open_table(path: Path | Dataset, wanted: Sequence[str], reading: Reading) -> Generator[Source]:
    """Open a file or a folder. Its header is the row with most of the `wanted` names."""
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f'--decimal must be "." or ",", not {reading.decimal!r}.')
    try:
        "a".encode(reading.encoding or "utf-8")
    except LookupError:
        raise ValueError(f"--encoding {reading.encoding!r} is no known encoding of text.") from None
    try:
        with ExitStack() as stack:
            yield _open(path, {*map(name_key, wanted)}, reading, stack)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {reading.encoding or 'UTF-8'} text. Name its encoding, such as "
            '--encoding cp1252, or save it as "CSV UTF-8" or xlsx.'
        ) from None


def _open(path: Path | Dataset, keys: set[str], reading: Reading, stack: ExitStack) -> Source:
    if isinstance(path, Dataset) or is_parquet(path):
        require("pyarrow", "parquet", path)
        from .dataset import find_dataset
        from .parquet import open_parquet

        dataset = path if isinstance(path, Dataset) else find_dataset(path)
        return open_parquet(dataset, reading.in_batches)
    if _is_workbook(path):
        require("python_calamine", "xlsx", path)
        from .workbook import open_sheet

        return open_sheet(path, keys, reading)
    return open_text(path, keys, reading, stack)


def _is_workbook(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".xls":  # Many instruments give this name to tab-separated text.
        with path.open("rb") as file:
            return file.read(4) in _WORKBOOK_SIGNATURES
    return suffix in (".xlsx", ".xlsm", ".xlsb", ".ods")


def require(module: str, extra: str, path: object) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(f'Reading {path} needs an extra: pip install ".[{extra}]"')
