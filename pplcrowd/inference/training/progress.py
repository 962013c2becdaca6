"""The progress bar of a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


class Bar:
    """One line on stderr, which names the work and shows how far its current step has come."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            refresh_per_second=4,
        )
        self.task = self.display.add_task(title, total=None)

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the bar. If the work succeeds it ends full, with the time that all of it took."""
        began = self.display.get_time()
        with self.display:
            yield
            self.display.reset(self.task, total=1, description=self.title)
            self.display.tasks[0].start_time = began
            self.display.update(self.task, completed=1)

    def step(self, name: str, total: int | None, done: int) -> Callable[[], None]:
        """Start the bar anew for a step of `total` units, or of unknown length, and give the function that adds one."""
        description = self.title if name == self.title else f"{self.title}: {name}"
        self.display.tasks[0].total = total  # to reset, None would mean to keep the last step's
        self.display.reset(self.task, completed=done, description=description)
        return lambda: self.display.advance(self.task)
