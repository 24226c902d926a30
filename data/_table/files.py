"""Open a table by the kind of its file."""

import importlib.util
from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .columns import Reading, Source, name_key
from .delimited import open_text
from .xlsx import open_sheet


@contextmanager
def open_table(path: Path, wanted: Sequence[str], reading: Reading) -> Generator[Source]:
    """Open `path`. Its header is the row that holds most of the `wanted` names."""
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


def _open(path: Path, keys: set[str], reading: Reading, stack: ExitStack) -> Source:
    if path.suffix.lower() == ".xlsx":
        _require("openpyxl", "xlsx", path)
        return open_sheet(path, keys, reading.appended, stack)
    if path.suffix.lower() in (".parquet", ".pq"):
        _require("pyarrow", "parquet", path)
        from .parquet import open_parquet

        return open_parquet(path, stack)
    return open_text(path, keys, reading, stack)


def _require(module: str, extra: str, path: Path) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(f'Reading {path} needs an extra: pip install ".[{extra}]"')
