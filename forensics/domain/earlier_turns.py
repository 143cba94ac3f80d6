"""Each turn of a conversation repeats the messages of the one before, which need no second look.

A task that walks through the messages notes how far it came. For a later turn it goes on from there.
"""

from operator import is_
from typing import Generic, TypeVar

from forensics.domain.exchange import Json, Request

State = TypeVar("State")


class Conversations:
    """Connects the requests that start with the same objects, as readers and the case give them."""

    def __init__(self) -> None:
        self._latest: dict[int, Request] = {}  # by first message

    def add(self, request: Request) -> None:
        if messages := request.messages:
            latest = self._latest.get(id(messages[0]))
            if latest and len(latest.messages) <= len(messages):
                if all(map(is_, latest.messages, messages)):
                    vars(request)["progress"] = latest.progress
            self._latest[id(messages[0])] = request


class Task(Generic[State]):
    def __init__(self, start: State) -> None:
        self._start = 0, start

    def resume(self, request: Request) -> tuple[list[Json], State]:
        """The messages that remain, and the state before them."""
        done, state = request.progress.get(self, self._start)
        if done > len(request.messages):  # a later turn came first
            done, state = self._start
        return request.messages[done:], state

    def finish(self, request: Request, state: State) -> None:
        request.progress[self] = len(request.messages), state
