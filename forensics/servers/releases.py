"""What each release of vLLM and SGLang has, as its own code answered tools/engine_facts.py."""

import json
from functools import cache
from pathlib import Path

from msgspec import Struct

from forensics.domain.exchange import Deployment

TABLE = Path(__file__).with_suffix(".json")

Names = frozenset[str]


class Release(Struct, frozen=True):
    version: str
    tool_parsers: Names
    reasoning_parsers: Names
    stand_ins: Names  # `format:parser`, where the release lacks the format's usual parser
    fields: Names
    flags: Names
    variables: Names
    # The parsers that put a grammar on calls: unasked, for a `strict` tool, under
    # `"tool_choice": "required"` and under `"parallel_tool_calls": false`.
    grammar_always: Names
    grammar_strict: Names
    grammar_required: Names
    grammar_one_call: Names
    grammar_unknown: Names  # these need the model's own tokenizer to answer

    def parser_of(self, format: str, names: list[str]) -> str | None:
        """The first of `names`. Another stands in for it only if it was seen to read the format."""
        if names and names[0] in self.tool_parsers:
            return names[0]
        return next((name for name in names if f"{format}:{name}" in self.stand_ins), None)

    @property
    def number(self) -> tuple[int, int]:
        return Deployment(engine_version=self.version).release or (0, 0)


@cache
def releases(engine: str) -> tuple[Release, ...]:
    """The oldest first."""
    return tuple(
        Release(version, **{key: frozenset(names.split()) for key, names in facts.items()})
        for spec, facts in json.loads(TABLE.read_text("utf-8")).items()
        if (version := spec.removeprefix(f"{engine}==")) != spec
    )
