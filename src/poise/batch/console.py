"""What the commands print on standard error: errors, notes and progress."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def escape_control_characters(text: str) -> str:
    """Escape line breaks, terminal codes and undecodable bytes, all of which are legal in file names."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_error(error: Exception | str) -> None:
    """Print one line that names the cause."""
    sys.stderr.write(f"poise: error: {escape_control_characters(str(error))}\n")


def print_note(text: str) -> None:
    """Print one line that is not an error."""
    sys.stderr.write(f"poise: note: {escape_control_characters(text)}\n")


def create_progress_bar(enabled: bool = True) -> Progress:
    """Return a transient progress bar, which is shown only on a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    return Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
        disable=not (enabled and console.is_terminal),
    )
