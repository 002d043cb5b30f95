"""Reading and writing whole files."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from doobridge.errors import InputError

AnyPath = str | os.PathLike[str]
# File names, and what writes each to the path that it is given.
Writers = dict[str, Callable[[Path], object]]


def read_bytes(path: AnyPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """A draft beside `path`, with its suffix, that takes its place only once it is whole."""
    path = Path(path)
    draft = path.parent / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if draft.exists():
            draft.unlink()


def write_all(folder: Path, files: Writers) -> None:
    """No earlier file is replaced until all the new ones are written."""
    with ExitStack() as drafts:
        for name, save in files.items():
            draft = drafts.enter_context(replacing(folder / name))
            draft.parent.mkdir(parents=True, exist_ok=True)
            save(draft)
