"""The one way in which a file is written: checked first, and then beside its place and renamed."""

import contextlib
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

Place = str | os.PathLike[str]


class Output(NamedTuple):
    """A file that a command will write."""

    place: Place
    what: str
    """Such as "a report"."""
    is_marked: Callable[[Path], bool]
    """Whether a file that is there already holds the mark that we put into each of this kind."""
    least_bytes: int = 2**20

    def check(self) -> Path:
        """Where any links lead, if nothing is there but an empty file or an earlier output."""
        path = _resolve_file(self.place)
        if path.exists() and path.stat().st_size and not self.is_marked(path):
            raise ValueError(
                f"{os.fspath(self.place)!r} exists and is not {self.what} from tngp. Name another "
                "file, or delete it."
            )
        return path

    def write(self, content: bytes | memoryview) -> None:
        with self.staged() as partial:
            partial.write_bytes(content)

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        """A hidden file to fill, which then takes this one's place.

        A failure leaves an old file whole, and a program that has it open goes on reading it.
        """
        path = self.check()
        partial = path.with_name(f".tngp-{secrets.token_hex(8)}.partial")
        try:
            partial.touch(exist_ok=False)
            if path.exists():
                _copy_owner(path, partial)
                shutil.copymode(path, partial)  # It can hold training rows, so private stays so.
            yield partial
            with partial.open("ab") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        except ConnectionError:  # A cluster's, whose workers were filling it.
            raise
        except OSError as error:
            raise OSError(error.errno, f"Cannot save to {str(path)!r}: {error.strerror}") from None
        finally:
            if os.path.lexists(partial):
                partial.unlink()


def holds_early(mark: bytes, path: Path) -> bool:
    """Whether a text file has this mark near its start."""
    with path.open("rb") as file:
        return mark in file.read(256)


def prepare(outputs: Sequence[Output], inputs: Sequence[Place | None] = ()) -> None:
    """Refuse now what would fail, or destroy something, after the work. Makes missing folders."""
    taken = [_identify(Path(place)) for place in inputs if place]
    for output in outputs:
        path = _resolve_file(output.place)
        name = os.fspath(output.place)
        if _identify(path) in taken:
            raise ValueError(
                f"{name!r} is named twice: inputs and outputs must be different files."
            )
        taken.append(_identify(path))
        output.check()
    for output in outputs:
        _prepare_folder(output)


def _prepare_folder(output: Output) -> None:
    folder = _resolve_file(output.place).parent
    try:
        Path(output.place).parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"Cannot write to the folder {str(folder)!r}: {error.strerror}.") from None
    free = shutil.disk_usage(folder).free
    if free < output.least_bytes:
        raise ValueError(f"The disk of {str(folder)!r} is full: {free:,} bytes are free.")


def _copy_owner(old: Path, new: Path) -> None:
    """As far as we may: only root can give a file away, and others can set a group of theirs."""
    if not hasattr(os, "chown"):
        return
    with contextlib.suppress(OSError):
        os.chown(new, -1, old.stat().st_gid)
    with contextlib.suppress(OSError):
        os.chown(new, old.stat().st_uid, -1)


def _resolve_file(place: Place) -> Path:
    """Where any links lead, if a plain file may be put there."""
    name = os.fspath(place)
    path = Path(os.path.realpath(place))
    if name.endswith(("/", os.sep)) or path.is_dir():
        raise ValueError(f"{name!r} is a folder. Name a file to write.")
    if os.path.exists(name) and not path.is_file():
        raise ValueError(f"{name!r} is a device or a pipe. Name a file to write.")
    if path.is_symlink():
        raise ValueError(f"{name!r} is a link that leads back to itself.")
    if path.exists() and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise PermissionError(f"{name!r} is read-only. Name another file, or make it writable.")
    return path


def _identify(path: Path) -> object:
    """Hard links share it, and so do two spellings of a name."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else os.path.realpath(path)
