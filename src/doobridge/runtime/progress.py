"""Progress bars on standard error."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, total: int, show: bool) -> Iterable[Item]:
    if not show:
        return items
    from rich import console, progress

    return progress.track(
        items, f"{description:<10}", total=total, console=console.Console(stderr=True)
    )
