"""The one HTTP client. It talks only to an address that the user named."""

import os
import time
from collections.abc import Callable
from types import TracebackType
from typing import Self
from urllib.parse import urlsplit

import httpx

from forensics.domain.errors import BadArgument, Unreachable
from forensics.domain.exchange import Json
from forensics.domain.secrets import mask

KEY_VARIABLE = "FORENSICS_API_KEY"
_PASSING = (429, 500, 502, 503, 504)


class Server:
    """`url` may end in /v1 or not. The key comes from the environment and is never stored."""

    def __init__(
        self,
        url: str,
        *,
        seconds: float = 120,
        tries: int = 4,
        pause: Callable[[float], None] = time.sleep,
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise BadArgument(
                f"{mask(url)!r} is not a server's address. Write it as http://localhost:8000."
            )
        self.root = url.rstrip("/").removesuffix("/v1")
        self._tries, self._pause = tries, pause
        key = os.environ.get(KEY_VARIABLE)
        # A proxy from the environment must not see traffic that is meant for this machine.
        is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx.Client(
            headers=headers, timeout=seconds, follow_redirects=False, trust_env=not is_local
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._http.close()

    def send(self, path: str, body: Json | None = None) -> httpx.Response:
        """POST `body`, or GET without one. Busy servers, time-outs and cut replies are retried."""
        for attempt in range(1, self._tries + 1):
            wait = 0.5 * 2**attempt
            try:
                reply = self._http.request(
                    "GET" if body is None else "POST", self.root + path, json=body
                )
            except httpx.HTTPError as error:
                if attempt == self._tries or (
                    isinstance(error, httpx.ConnectError) and attempt > 1
                ):
                    raise Unreachable(
                        f"{mask(self.root)}{path} did not answer ({type(error).__name__}). Check"
                        " the address, and that the server runs."
                    ) from None
            else:
                if reply.status_code in (401, 403):
                    raise Unreachable(
                        f"{mask(self.root)} answered {reply.status_code}. Put its key in the"
                        f" environment variable {KEY_VARIABLE}."
                    )
                if reply.status_code not in _PASSING or attempt == self._tries:
                    return reply
                asked = reply.headers.get("Retry-After", "")
                wait = min(float(asked), 60) if asked.isdigit() else wait
            self._pause(wait)
        raise AssertionError("the last attempt returns or raises")
