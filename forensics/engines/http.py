"""The one HTTP client. It talks only to an address that the user named."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from itertools import count
from types import TracebackType
from typing import Self

import httpx

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument, Unreachable
from forensics.domain.exchange import Json
from forensics.domain.secrets import MASK, mask
from forensics.engines.address import Address, parse_address
from forensics.readers.apis.stream import fold_chat, is_sse, parse_sse
from forensics.readers.log_entry import as_object, objects

KEY_VARIABLE = "FORENSICS_API_KEY"
LONGEST_PAUSE = 60.0
# Not 500: that is how engines report a call that they could not parse.
BUSY = (429, 502, 503, 504)


class NoAnswer(Unreachable):
    """The server is there, and this one request timed out or broke off every time."""


class KeyRefused(Unreachable):
    """The server answered 401 or 403."""


@dataclass(frozen=True, slots=True)
class Reply:
    """`seconds` is the time of the try that was answered. The names of `headers` are lower case."""

    status_code: int
    text: str
    seconds: float
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_stream(self) -> bool:
        return is_sse(self.text)

    @property
    def body(self) -> Json:
        """The JSON, or the events of a stream folded into one completion."""
        return fold_chat(parse_sse(self.text)) if self.is_stream else as_object(self.text)

    @property
    def error(self) -> str | None:
        """What the server said, if it refused or failed. A stream can fail after status 200."""
        body = self.body
        said = body.get("error")
        if self.status_code == 200 and not said:
            return None
        if isinstance(said, dict):
            said = said.get("message")
        return str(said or body.get("message") or body.get("detail") or self.text[:500])

    @property
    def is_cut(self) -> bool:
        """A stream that ends with no finish reason, no error and no `[DONE]`."""
        if not self.is_stream or "[DONE]" in self.text[-200:] or self.error:
            return False
        return not any(choice.get("finish_reason") for choice in objects(self.body.get("choices")))


class Server:
    """`url` is a host, a base URL or an endpoint. The key comes from the environment and is never stored.

    Threads may share one. `seconds` bounds each try, and `tries` their number.
    """

    def __init__(
        self,
        url: str,
        *,
        seconds: float = 120,
        tries: int = 4,
        pause: Callable[[float], None] = time.sleep,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self.address = parse_address(url)
        self.root = self.address.root
        self._seconds, self._tries, self._pause = seconds, tries, pause
        self._key = _key()
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=seconds,
            follow_redirects=False,
            transport=transport,
            # A proxy from the environment must not see traffic that is meant for this machine.
            trust_env=not self.address.is_local,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._http.close()

    def send(
        self,
        path: str,
        body: Json | None = None,
        *,
        retry: Collection[int] = BUSY,
        tries: int | None = None,
        seconds: float | None = None,
    ) -> Reply:
        """POST `body`, or GET without one. Time-outs, cut streams and `retry` are tried again.

        After the last try, a status in `retry` is returned like any reply, and the others raise.
        """
        seconds = min(seconds or self._seconds, self._seconds)
        for attempt in count(1):
            is_last = attempt >= (tries or self._tries)
            wait = 0.5 * 2**attempt
            try:
                reply = self._try_each_base(path, body, seconds)
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
                if is_last or attempt > 1:
                    raise Unreachable(
                        f"{self.place(path)} did not answer ({type(error).__name__}). Check"
                        " the address, and that the server runs."
                    ) from None
            except httpx.HTTPError as error:
                if is_last:
                    raise _no_answer(self.place(path), error, seconds) from None
            else:
                if is_last or reply.status_code not in retry:
                    break
                wait = _asked_pause(reply.headers.get("retry-after", ""), wait)
            self._pause(min(wait, LONGEST_PAUSE))
        if reply.status_code in (401, 403):
            raise KeyRefused(
                f"{mask(self.root)} answered {reply.status_code}. Put its key in the environment"
                f" variable {KEY_VARIABLE}."
            )
        return reply

    def place(self, path: str) -> str:
        """Where `path` goes, for a message. The query is left out, since it may contain a key."""
        return mask(self.address.url(path).partition("?")[0])

    def _try_each_base(self, path: str, body: Json | None, seconds: float) -> Reply:
        """The first reading of the address that answers an OpenAI endpoint is kept."""
        address = self.address
        reply = self._try(address, path, body, seconds)
        if address.other_api is None or not path.startswith("/v1/"):
            return reply
        if _is_wrong_path(reply):
            address = replace(address, api=address.other_api)
            second = self._try(address, path, body, seconds)
            if _is_wrong_path(second):
                return reply
            reply = second
        if reply.status_code == 200:
            self.address = replace(address, other_api=None)
        return reply

    def _try(self, address: Address, path: str, body: Json | None, seconds: float) -> Reply:
        begun = time.monotonic()
        pieces = []
        method = "GET" if body is None else "POST"
        with self._http.stream(method, address.url(path), json=body, timeout=seconds) as response:
            for piece in response.iter_bytes():
                pieces.append(piece)
                # The library's own time-out is for each read, which a trickle never reaches.
                if time.monotonic() - begun > seconds:
                    raise httpx.ReadTimeout("the reply does not end")
        text = b"".join(pieces).decode(errors="replace")
        if self._key and not response.is_success:  # a refusal may quote the key
            text = text.replace(self._key, MASK)
        reply = Reply(response.status_code, text, time.monotonic() - begun, dict(response.headers))
        if reply.is_cut:
            raise httpx.RemoteProtocolError("the stream breaks off")
        return reply


def _is_wrong_path(reply: Reply) -> bool:
    is_page = reply.status_code == 200 and reply.text.lstrip().startswith("<")
    return is_page or reply.status_code in (404, 405)


def _asked_pause(retry_after: str, usual: float) -> float:
    """The header gives a number of seconds, or a date."""
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        pass
    try:
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return usual


def _no_answer(place: str, error: httpx.HTTPError, seconds: float) -> NoAnswer:
    if isinstance(error, httpx.TimeoutException):
        return NoAnswer(
            f"{place} did not finish its answer in {seconds:g} s. Allow more time, or"
            " send fewer requests at once."
        )
    return NoAnswer(f"{place} broke off its answer. See the server's own log for the reason.")


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadArgument(
            f"{KEY_VARIABLE} contains characters that an HTTP header cannot have. Set it to the key alone."
        )
    return key
