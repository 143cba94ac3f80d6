"""Asking a running server for the prompt that it builds from a request. Nothing is generated."""

from forensics.domain.errors import Unreachable
from forensics.domain.exchange import Json
from forensics.domain.secrets import mask
from forensics.engines.client import Server
from forensics.readers.entry import as_object, objects

_RENDERED_FIELDS = (
    "model",
    "messages",
    "tools",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
    "reasoning_effort",
)
_HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


class LiveRenderer:
    """llama.cpp has /apply-template; vLLM has /tokenize and /detokenize."""

    def __init__(self, server: Server) -> None:
        self._server = server
        listing = as_object(server.send("/v1/models").text)
        self.models = [str(model.get("id")) for model in objects(listing.get("data"))]
        self._is_llama_cpp = "prompt" in as_object(server.send("/apply-template", _HELLO).text)
        if not self._is_llama_cpp and self.prompt(_HELLO) is None:
            raise Unreachable(
                f"{mask(server.root)} renders neither at /apply-template (llama.cpp) nor at"
                " /tokenize (vLLM). Give the server's own address, not a gateway's."
            )

    def serves(self, model: str) -> bool:
        """llama.cpp takes any name for its one model."""
        return self._is_llama_cpp or not self.models or model in self.models

    def prompt(self, request: Json) -> str | None:
        if self._is_llama_cpp:
            text = as_object(
                self._server.send("/apply-template", request | {"stream": False}).text
            ).get("prompt")
        else:
            body = {key: request[key] for key in _RENDERED_FIELDS if key in request}
            if body.get("model") not in self.models:
                body.pop("model", None)
            tokens = as_object(self._server.send("/tokenize", body).text).get("tokens")
            named = {"model": body["model"]} if "model" in body else {}
            text = (
                as_object(self._server.send("/detokenize", {**named, "tokens": tokens}).text).get(
                    "prompt"
                )
                if tokens
                else None
            )
        return text if isinstance(text, str) else None
