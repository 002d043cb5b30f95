"""A model file that has been read, verified and brought to the present format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, final

from doobridge.errors import DoobridgeError, InputError
from doobridge.storage import container
from doobridge.storage.files import AnyPath
from doobridge.storage.migrations import FORMAT_VERSION, upgraded


@final
@dataclass(frozen=True, eq=False)
class Stored:
    path: AnyPath
    description: dict[str, Any]
    arrays: container.Arrays

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        stored = cls(path, *container.read(path))
        with stored.trusted():
            if (version := stored.description["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this doobridge reads up to "
                    f"{FORMAT_VERSION}: it needs a newer one, such as "
                    f"{stored.description.get('written_by')}"
                )
            return cls(path, *upgraded(stored.description, stored.arrays))

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """For code that takes the content as whole. Anyone can compute a checksum."""
        try:
            yield
        except DoobridgeError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.path} is not a whole doobridge model ({cause})") from None
