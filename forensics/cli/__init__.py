"""The `forensics` command. Commands import what they need when they run, so that help is quick."""

import atexit
import gc
import io
import signal
import sys
from concurrent.futures import BrokenExecutor
from importlib import import_module
from typing import NoReturn

from forensics.cli.closed_pipe import despite_a_closed_pipe
from forensics.cli.options import app
from forensics.domain.errors import ForensicsError

__all__ = ["app", "main"]

_NO_MEMORY = (
    "forensics: a process ran out of memory, or was killed. The case is as it was; free some memory"
    " or add --jobs 1, and run it again."
)
_signals: list[int] = []

# Each module adds its command to the app, and the help lists them in this order.
for _module in (
    "doctor", "proxy", "analyze", "verdicts", "show", "compare", "constraints", "schemas",
    "regenerate", "lab", "export", "templates", "suite", "engines",
):  # fmt: skip
    import_module(f"forensics.cli.{_module}")


def main() -> None:
    """Exit 0 when the analysis ran, 1 for a failed gate, 2 for a wrong call or nothing to read."""
    gc.set_threshold(50_000)  # at the default, collecting takes a seventh of the start-up time
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    signal.signal(signal.SIGTERM, _terminate)
    try:
        with despite_a_closed_pipe():
            app(prog_name="forensics")
    except KeyboardInterrupt:
        _stopped()
    except SystemExit as stop:
        if _was_interrupted(stop):
            _stopped()
        raise
    except (ForensicsError, OSError) as error:
        from forensics.views.progress import tell

        tell(f"forensics: {error}")
        sys.exit(2)
    except (MemoryError, BrokenExecutor):
        print(_NO_MEMORY, file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # spares the exit a search for garbage
        for number in (signal.SIGINT, signal.SIGTERM):  # would cut short the removal of our files
            atexit.register(signal.signal, number, signal.SIG_IGN)


def _terminate(number: int, _frame: object) -> None:
    """Unwinds like Ctrl-C, so that workers end and temporary files are removed."""
    _signals.append(number)
    raise KeyboardInterrupt


def _was_interrupted(error: BaseException | None) -> bool:
    """Typer turns Ctrl-C into an exit of its own."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _stopped() -> NoReturn:
    print("forensics: stopped. A load that had not finished stored nothing.", file=sys.stderr)
    sys.exit(128 + (_signals or [signal.SIGINT])[0])
