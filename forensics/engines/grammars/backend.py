"""What a grammar engine can be asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from forensics.engines.grammars.layouts import Constraint

# The tokens of a vocabulary, by id. Each backend adds an end token after them.
Vocabulary = tuple[bytes, ...]
BYTES: Vocabulary = tuple(bytes([value]) for value in range(256))


@dataclass(frozen=True, slots=True)
class Timing:
    compile_ms: float
    mask_us: float | None  # the mean for one token


class Backend(Protocol):
    """Each method raises `NoGrammar` where the grammar cannot be built or run."""

    @property
    def name(self) -> str: ...

    def refusal(self, constraint: Constraint, text: str, *, ended: bool) -> int | None:
        """The first character that is refused. With `ended`, the end of the text can be too."""

    def accepts(self, schema: Any, texts: Sequence[str]) -> list[bool]:
        """Whether each text passes the grammar of this schema alone."""

    def timing(self, schema: Any, vocabulary: Vocabulary, tokens: Sequence[int]) -> Timing:
        """The cost of compiling the schema, and of masking before each of `tokens`."""
