"""llguidance, the default backend: small, and without torch."""

import json
import time
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument
from forensics.domain.quotes import as_json
from forensics.engines.grammars.backend import BYTES, Timing, Vocabulary
from forensics.engines.grammars.lark import to_lark
from forensics.engines.grammars.layouts import Constraint, NoGrammar

MAX_COMPILED = 256
LONGEST_EXAMPLE = 2000
# An example is written with the first of these that the grammar allows, so it ends early.
_PREFERRED = b'"}],1a:-' + bytes(range(33, 256)) + b" "


class _Tokens:
    """A vocabulary in the shape that llguidance takes. Text is always split into bytes."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.eos_token_id = len(vocabulary)
        self.special_token_ids = [self.eos_token_id]
        self.tokens = [*vocabulary, b"<end>"]
        self._ids = {token[0]: index for index, token in enumerate(vocabulary) if len(token) == 1}

    def __call__(self, text: bytes | str) -> list[int]:
        data = text if isinstance(text, bytes) else text.encode()
        return [self._ids[byte] for byte in data if byte in self._ids]


@lru_cache(maxsize=2)
def _tokenizer(vocabulary: Vocabulary) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Tokens(vocabulary)))


_BYTE_TOKENIZER = _tokenizer(BYTES)


def _matcher(grammar: str, tokenizer: LLTokenizer = _BYTE_TOKENIZER) -> LLMatcher:
    matcher = LLMatcher(tokenizer, grammar, log_level=0)
    if matcher.is_error():
        raise _error_of(matcher)
    return matcher


def _error_of(matcher: LLMatcher) -> NoGrammar:
    """Without the listing of the grammar that follows the message."""
    first, *rest = matcher.get_error().strip().splitlines() or [""]
    details = [line.removeprefix("error: ") for line in rest if line.startswith("error: ")]
    return NoGrammar(" ".join([first, *details]))


def _of_schema(schema: Any) -> str:
    try:
        return LLMatcher.grammar_from_json_schema(as_json(schema))
    except ValueError as error:
        raise NoGrammar(str(error)) from None


@lru_cache(maxsize=8)
def _schema_matcher(grammar: str) -> LLMatcher:
    """A probe offers one schema several lists of values in a row."""
    return _matcher(grammar)


def _refusal(compiled: LLMatcher, text: str, ended: bool) -> int | None:
    matcher, data = compiled.deep_copy(), text.encode(errors="replace")
    # Validating is many times quicker than consuming, which also looks for forced bytes.
    taken = matcher.validate_tokens([*data, _BYTE_TOKENIZER.eos_token])
    if matcher.is_error():
        raise _error_of(matcher)
    if taken < len(data):
        return len(data[:taken].decode(errors="ignore"))
    return len(text) if ended and taken == len(data) else None


class Guidance:
    name = f"llguidance {version('llguidance')}"

    def __init__(self) -> None:
        self._compiled: dict[object, LLMatcher] = {}

    def refusal(self, constraint: Constraint, text: str, *, ended: bool) -> int | None:
        if constraint.key not in self._compiled:
            if len(self._compiled) >= MAX_COMPILED:
                self._compiled.clear()
            self._compiled[constraint.key] = _compile(constraint)
        return _refusal(self._compiled[constraint.key], text, ended)

    def accepts(self, schema: Any, texts: Sequence[str]) -> list[bool]:
        matcher = _schema_matcher(_of_schema(schema))
        return [_refusal(matcher, text, ended=True) is None for text in texts]

    def timing(self, schema: Any, vocabulary: Vocabulary, tokens: Sequence[int]) -> Timing:
        tokenizer = _tokenizer(vocabulary)
        begun = time.perf_counter()
        matcher = _matcher(_of_schema(schema), tokenizer)
        compiling = time.perf_counter() - begun
        masks = []
        for token in tokens:
            begun = time.perf_counter()
            matcher.compute_bitmask()
            masks.append(time.perf_counter() - begun)
            if not matcher.consume_token(token):
                break
        return Timing(compiling * 1e3, sum(masks) / len(masks) * 1e6 if masks else None)


def _compile(constraint: Constraint) -> LLMatcher:
    """One schema without a grammar leaves that tool's arguments free, and the others' held."""
    try:
        return _matcher(to_lark(constraint))
    except NoGrammar:
        schemas = {
            tool: schema if compiles(replace(constraint, schemas={tool: schema})) else True
            for tool, schema in constraint.schemas.items()
        }
        return _matcher(to_lark(replace(constraint, schemas=schemas)))


def compiles(constraint: Constraint) -> bool:
    try:
        _matcher(to_lark(constraint))
    except NoGrammar:
        return False
    return True


def example_of(schema: Any) -> str | None:
    """A short JSON text that the schema's grammar allows, found by following its masks."""
    return _example(as_json({**schema, "x-guidance": {"lenient": True}}))


@lru_cache(maxsize=1024)
def _example(schema: str) -> str | None:
    try:
        matcher = _matcher(_of_schema(json.loads(schema)))
    except NoGrammar:
        return None
    written = bytearray()
    while not matcher.is_accepting():
        allowed = matcher.compute_logit_bias()
        byte = next((byte for byte in _PREFERRED if allowed[byte]), None)
        if byte is None or len(written) > LONGEST_EXAMPLE:
            return None
        matcher.consume_token(byte)
        written.append(byte)
    return written.decode(errors="replace")


class RealTokenizer:
    """A model's tokenizer.json, for timings: the cost of a mask grows with the vocabulary."""

    def __init__(self, path: Path) -> None:
        try:
            self._tokenizer = LLTokenizer(path.read_text("utf-8"))
        except ValueError as error:
            raise BadArgument(
                f"{path} is not a tokenizer that llguidance can read ({error}). Give the model's"
                " tokenizer.json, or leave it out."
            ) from None
        size = self._tokenizer.vocab_size
        self.vocabulary = tuple(self._tokenizer.decode_bytes([token]) for token in range(size))

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.tokenize_str(text)
