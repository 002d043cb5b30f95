"""Reading and writing whole files."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from doobridge.errors import InputError
from doobridge.validation import limits

AnyPath = str | os.PathLike[str]
# File names, and what writes each to the path that it is given.
Writers = dict[str, Callable[[Path], object]]
# Latin-1 fits any bytes, so that names in another code page at least stay apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


@contextmanager
def refusing(verb: str, path: AnyPath) -> Iterator[None]:
    """Turn the system's refusal into ours."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {verb} {path}: {error.strerror or error}") from error


def read_bytes(path: AnyPath) -> bytes:
    with refusing("read", path), Path(path).open("rb") as stream:
        # A pipe or a device does not tell its size.
        size = os.fstat(stream.fileno()).st_size
        check_size(size, path)
        content = stream.read(size or limits.FILE_BYTES + 1)
    check_size(len(content), path)
    return content


def decode(content: bytes) -> str:
    """The text in UTF-8, in UTF-16 or UTF-32 with a byte-order mark, or in a Windows code page."""
    from charset_normalizer import from_bytes

    # With no sample to score, the first encoding that fits wins. The scores are made for prose,
    # and reject a short table with a few symbols.
    found = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    return str(found.best())


def check_size(size: int, what: object) -> None:
    if size > limits.FILE_BYTES:
        raise InputError(f"{what} is over the limit of {limits.FILE_BYTES / 1e6:g} MB: split it")


def sha256(path: Path) -> str | dict[str, str] | None:
    """Of a file, or of each file in a folder. A pipe cannot be read again."""
    if path.is_dir():
        return {own.name: str(sha256(own)) for own in sorted(path.iterdir()) if own.is_file()}
    if not path.is_file():
        return None
    with refusing("read", path), path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def make_folder(path: AnyPath) -> Path:
    with refusing("write", path):
        Path(path).mkdir(parents=True, exist_ok=True)
    return Path(path)


def flush(path: Path) -> None:
    """To the disk, or a power cut could leave a new name on an empty file."""
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())


@contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """A draft beside `path`, with its suffix, that takes its place only once it is whole."""
    path = Path(path)
    draft = path.parent / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        with refusing("write", path):
            yield draft
            flush(draft)
            draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()
