"""Doing one step for many records before the next step.

The interpreter is quicker when it repeats a little code than when it runs through
much. A job is a generator that has a bare `yield` between its steps, and returns its result.
"""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")
Steps = Generator[None, None, Result]


def in_lockstep(jobs: Iterable[Steps[Result]], *caught: type[Exception]) -> list[Any]:
    """The results, in the order of the jobs. An error that is `caught` is its job's result."""
    running = list(enumerate(jobs))
    results: list[Any] = [None] * len(running)
    while running:
        waiting, running = running, []
        for one in waiting:
            try:
                next(one[1])
                running.append(one)
            except StopIteration as stop:
                results[one[0]] = stop.value
            except caught as error:
                results[one[0]] = error
    return results


def finished(job: Steps[Result]) -> Result:
    result: Result = in_lockstep([job])[0]
    return result
