"""Notes and a progress bar: on standard error in a terminal, in place in a notebook."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from forensics.views.text import shown

QUIET_SECONDS = 0.7


def tell(message: str) -> None:
    if in_notebook():  # where standard error would look like an alarm
        display: Any = sys.modules["IPython"].display
        display.display({"text/plain": shown(message)}, raw=True)
    else:
        print(shown(message), file=sys.stderr)


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total). Nothing is drawn for work that ends quickly."""
    begun = time.monotonic()
    draw: list[Callable[[float], None]] = []
    with ExitStack() as stack:

        def report(done: int, total: int) -> None:
            if (
                not draw
                and time.monotonic() - begun > QUIET_SECONDS
                and (in_notebook() or sys.stderr.isatty())
            ):
                draw.append((_notebook_bar if in_notebook() else _terminal_bar)(title, stack))
            for one in draw:
                one(done / max(total, 1))

        yield report


def _notebook_bar(title: str, stack: ExitStack) -> Callable[[float], None]:
    display: Any = sys.modules["IPython"].display
    handle = display.display(display.HTML(""), display_id=True)
    stack.callback(handle.update, display.HTML(""))
    return lambda share: handle.update(
        display.HTML(f'{html.escape(title)} <progress value="{share:.3f}"></progress> {share:.0%}')
    )


def _terminal_bar(title: str, stack: ExitStack) -> Callable[[float], None]:
    from rich.console import Console
    from rich.progress import Progress

    bar = stack.enter_context(
        Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    )
    task = bar.add_task(title, total=1)
    return lambda share: bar.update(task, completed=share)
