"""Telling a caller of each stage, and of how far a long loop has come."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

Progress = Callable[[str], None]
T = TypeVar("T")

_PAUSE = 1.0  # seconds before a loop's first message, and between two
_PAUSE_SHARE = 0.02  # of the time so far, if that is longer, so that an hour's log has 250 lines


def silent(message: str) -> None:
    """Progress that nobody watches."""


@dataclass(eq=False)
class Count:
    """How far a loop has come. If it may stop early, `total` is the most that it can take."""

    total: int
    may_stop: bool = False
    done: int = 0
    began: float = field(default_factory=lambda: monotonic())
    spent: float = 0.0  # seconds, on the items that are done

    def advance(self) -> None:
        self.done, self.spent = self.done + 1, monotonic() - self.began

    @property
    def is_long(self) -> bool:
        return monotonic() - self.began >= _PAUSE

    def __str__(self) -> str:
        text = f"{self.done} of {'at most ' * self.may_stop}{self.total}"
        if not (0 < self.done < self.total and self.is_long):
            return text
        each, waited = self.spent / self.done, monotonic() - self.began - self.spent
        left = each * (self.total - self.done) - min(waited, each)
        return f"{text}, {'up to' if self.may_stop else 'about'} {duration(left)} left"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class _Watcher:
    def __init__(self, progress: Progress) -> None:
        self.progress, self.loops = progress, dict[Count, str]()
        self.began = monotonic()
        self.due, self.shown = self.began + _PAUSE, list[Count]()

    def report(self, otherwise: str = "") -> None:
        """Every open loop that has run for a while, the outermost first."""
        self.shown = [count for count in self.loops if count.is_long]
        if message := "; ".join(f"{self.loops[count]}: {count}" for count in self.shown) or otherwise:
            self.progress(message)
            self.due = monotonic() + max(_PAUSE, _PAUSE_SHARE * (monotonic() - self.began))

    def follow(self, items: Iterable[T], stage: str, count: Count) -> Iterator[T]:
        self.loops[count] = stage
        try:
            for item in items:
                yield item
                count.advance()
                if count.done < count.total and monotonic() >= self.due:
                    self.report()
        finally:
            del self.loops[count]
        if count in self.shown:  # or its time left would stand until the next stage
            self.report(f"{stage}: {count}")


_watcher: ContextVar[_Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched(progress: Progress) -> Iterator[None]:
    """Meanwhile, `counted` and `tell` in this thread report to `progress`."""
    token = _watcher.set(None if progress is silent else _Watcher(progress))
    try:
        yield
    finally:
        _watcher.reset(token)


def tell(stage: str) -> None:
    """Name a stage to whoever watches."""
    if watcher := _watcher.get():
        watcher.progress(stage)


def counted(items: Iterable[T], stage: str, total: int | None = None, may_stop: bool = False) -> Iterable[T]:
    """The items, of a loop that reports "stage: 12 of 40, about 25 s left" once it has run for a second.

    `total` is needed if they have no length. Set `may_stop` if the loop usually breaks before its end.
    """
    if not (watcher := _watcher.get()):
        return items
    total = len(items) if total is None else total  # type: ignore[arg-type]
    return watcher.follow(items, stage, Count(total, may_stop)) if total > 1 else items
