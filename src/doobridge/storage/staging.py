"""Several files that appear in a folder together, or not at all.

They are written into a hidden folder beside their places. One rename there decides that they count,
and whoever finds that rename done but the files not yet moved finishes the move.
"""

import json
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self, final

import filelock

from doobridge.errors import InputError
from doobridge.storage.files import Writers, flush, make_folder, refusing

_SUFFIX = ".doobridge"


@final
class Staging:
    """Only one run at a time may hold a `name` in a folder."""

    _open: ClassVar[set["Staging"]] = set()
    _moving = threading.RLock()

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self._name = folder, name
        self._work = folder / f".{name[:100]}{_SUFFIX}"
        self._names: list[str] = []
        self._lock = filelock.FileLock(self._work / "lock", blocking=False, thread_local=False)

    def __enter__(self) -> Self:
        with self._moving, refusing("write", self.folder):
            self._made = [path for path in self._work.parents if not path.exists()]
            make_folder(self._work)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InputError(
                    f"another run is writing its {self._name} into {self.folder}: wait for it, or "
                    "choose another --out"
                ) from None
            self._open.add(self)
            self._move_in()
            self._remove("drafts")
        return self

    def __exit__(self, *error: Any) -> None:
        with self._moving:
            self._remove("drafts")
            with suppress(OSError):
                self.checkpoints.rmdir()
            with suppress(OSError):
                (self._work / "lock").unlink()
            self._lock.release()
            self._open.discard(self)
            with suppress(OSError):
                for folder in (self._work, *self._made):
                    folder.rmdir()

    @property
    def checkpoints(self) -> Path:
        """A folder that outlives a run which is stopped, for the next one."""
        return self._work / "checkpoints"

    def draft(self, name: str) -> Path:
        """Where to write the file that will be `folder / name`."""
        self._names.append(name)
        path = self._work / "drafts" / name
        return make_folder(path.parent) / path.name

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def write(self, files: Writers) -> None:
        for name, save in files.items():
            with refusing("write", self.folder / name):
                save(self.draft(name))

    def commit(self, outdated: list[str] | None = None) -> None:
        """Put the drafts in their places, in order, and remove the `outdated` files."""
        with refusing("write", self.folder):
            for name in self._names:
                flush(self._work / "drafts" / name)
                make_folder((self.folder / name).parent)
                if (self.folder / name).is_dir():
                    raise InputError(f"cannot write {self.folder / name}: it is a folder")
            gone = [name for name in outdated or [] if name not in self._names]
            plan = self._work / "drafts" / _SUFFIX
            plan.write_text(json.dumps({"new": self._names, "outdated": gone}))
            flush(plan)
            with self._moving:
                plan.parent.rename(self._work / "ready")
                self._move_in()
            self._remove("checkpoints")

    @classmethod
    def finish_in(cls, folder: Path) -> None:
        """Before reading: complete what a run that was killed had committed."""
        for ready in folder.glob(f".*{_SUFFIX}/ready"):
            with suppress(InputError), cls(folder, ready.parent.name[1 : -len(_SUFFIX)]):
                pass

    @classmethod
    def abandon_all(cls) -> None:
        """From another thread, before the process ends. Nothing can be committed afterwards."""
        cls._moving.acquire()
        for staging in list(cls._open):
            staging.__exit__()

    def _move_in(self) -> None:
        ready = self._work / "ready"
        if (ready / _SUFFIX).exists():
            plan = json.loads((ready / _SUFFIX).read_text())
            moves = [(ready / name, self.folder / name) for name in plan["new"]]
            moves = [(draft, place) for draft, place in moves if draft.exists()]
            # With a second name, an old file's blocks are not freed between the renames.
            for number, (_, place) in enumerate(moves):
                with suppress(OSError):
                    os.link(place, ready / f"{_SUFFIX}{number}")
            for draft, place in moves:
                draft.replace(place)
            for name in plan["outdated"]:
                with suppress(OSError):
                    (self.folder / name).unlink()
                    if "/" in name:
                        (self.folder / name).parent.rmdir()
        self._remove("ready")

    def _remove(self, part: str) -> None:
        shutil.rmtree(self._work / part, ignore_errors=True)
