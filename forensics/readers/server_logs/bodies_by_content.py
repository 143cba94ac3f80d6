"""Finding the body of a request, where a log gives the body without the request's id."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from operator import attrgetter

from forensics.domain.exchange import Json
from forensics.domain.messages import text_of
from forensics.readers.log_entry import as_object, objects
from forensics.readers.server_logs.server_log import Open

JOINED_BY_CONTENT = "The request's body was joined by order and content, not by id (inferred)."
# A body is logged just before its request, so older ones belong to requests that were refused.
_NEAREST = 256
_NEAREST_OWNERS = 16
# Templates escape quotes and trim spaces, so only runs of plain words are looked for.
_PLAIN = re.compile(r"\w[\w ]*\w|\w")


def nearest_before(bodies: list[Open], one: Open) -> list[Open]:
    """`bodies` are in the order of their lines."""
    end = bisect_left(bodies, one.line, key=attrgetter("line"))
    return bodies[max(0, end - _NEAREST) : end]


def owner_of(
    body: Open, requests: Iterable[tuple[str, Open]], body_of: Callable[[Open], Open | None]
) -> str | None:
    """The name of the open request that would take this body."""
    later = islice((pair for pair in requests if pair[1].line > body.line), _NEAREST_OWNERS)
    return next((name for name, one in later if body_of(one) is body), None)


def best_body(bodies: Sequence[Open], prompt: str | None) -> Open | None:
    """The one whose messages and tools stand in the prompt. Of equals, or with no prompt, the last."""
    if prompt is None:
        return bodies[-1] if bodies else None
    fitting = [body for body in bodies[-_NEAREST:] if _ends_in(body, prompt)]
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    return max(reversed(fitting), key=lambda body: _score(body.record["request"], prompt))


def _ends_in(body: Open, prompt: str) -> bool:
    """Whether the last message is there; or the last question, as a template may drop a message."""
    if "endings" not in body.scratch:
        messages = objects(body.record["request"].get("messages"))
        questions = [message for message in messages if message.get("role") == "user"]
        body.scratch["endings"] = set(map(_last_words, (*messages[-1:], *questions[-1:])))
    return any(_shows(prompt, words) for words in body.scratch["endings"])


def _last_words(message: Json) -> tuple[str, ...]:
    return tuple(_PLAIN.findall(text_of(message.get("content"))[-200:]))


def _shows(prompt: str, words: tuple[str, ...]) -> bool:
    return all(map(prompt.__contains__, words))


def _score(request: Json, prompt: str) -> int:
    """Each message and tool that the prompt has counts for the body, and each other against it."""
    found = [_shows(prompt, _last_words(message)) for message in objects(request.get("messages"))]
    for tool in objects(request.get("tools")):
        found.append(str(as_object(tool.get("function")).get("name")) in prompt)
    return found.count(True) - found.count(False)
