"""Sampling settings that are far from the maker's, and the damage that they leave in text."""

import re
import unicodedata
from dataclasses import dataclass

from forensics.attribution.facts import Facts

# Request field: its neutral value, the value from which it can spoil a verbatim copy, and the
# value from which it is extreme by any standard.
_PENALTIES = {
    "repetition_penalty": (1.0, 1.1, 1.25),
    "repeat_penalty": (1.0, 1.1, 1.25),
    "frequency_penalty": (0.0, 0.3, 1.0),
    "presence_penalty": (0.0, 1.0, 1.8),
    "dry_multiplier": (0.0, 0.01, 1.5),
    "xtc_probability": (0.0, 0.05, 0.5),
    "no_repeat_ngram_size": (0, 1, 1),
}
_HOT = 1.3


@dataclass(frozen=True, slots=True)
class Setting:
    field: str
    value: float
    advised: float
    from_maker: bool

    def __str__(self) -> str:
        basis = "the maker's is" if self.from_maker else "usual for tool calls is"
        return f"`{self.field}` is {self.value:g} ({basis} {self.advised:g})"


def _number(holder: dict[str, object] | None, field: str) -> float | None:
    value = (holder or {}).get(field)
    return (
        float(value)
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e9
        else None
    )


def _setting(facts: Facts, field: str, neutral: float) -> Setting | None:
    value, maker = (
        _number(facts.request.body, field),
        _number(facts.deployment.generation_config, field),
    )
    return (
        None
        if value is None
        else Setting(field, value, neutral if maker is None else maker, maker is not None)
    )


def extreme_settings(facts: Facts) -> list[Setting]:
    found = []
    heat = _setting(facts, "temperature", 0.6)
    greedy = _number(facts.request.body, "top_k") == 1
    if heat and not greedy and heat.value > heat.advised:
        if heat.value >= _HOT or (heat.from_maker and heat.value >= max(1.0, heat.advised + 0.7)):
            found.append(heat)
    return found + [s for s in penalties(facts) if s.value >= _PENALTIES[s.field][2]]


def penalties(facts: Facts) -> list[Setting]:
    """Penalties above the maker's, which push the model away from repeating text exactly."""
    settings = (
        _setting(facts, field, limits[0])
        for field, limits in _PENALTIES.items()
        if field in facts.request.body
    )
    return [s for s in settings if s and s.value >= _PENALTIES[s.field][1] and s.value > s.advised]


def greedy_against_advice(facts: Facts) -> Setting | None:
    heat = _setting(facts, "temperature", 0.6)
    return heat if heat and heat.from_maker and heat.value <= 0.1 and heat.advised >= 0.5 else None


def loop_in(text: str) -> str | None:
    """A stretch that the end of the text repeats exactly, again and again."""
    tail = text[-1500:]
    for size in range(2, len(tail) // 3 + 1):
        span = max(3 * size, 40)
        if span <= len(tail) and tail[-span + size :] == tail[-span:-size] and tail[-size:].strip():
            return tail[-size:]
    return None


def is_junk(text: str) -> bool:
    """Word salad: several scripts at once, or many words that no language has."""
    text = text[:2000]
    names = (unicodedata.name(c, "?").split()[0] for c in set(text) if c.isalpha())
    scripts = {"CJK" if name.startswith(("HIRAGANA", "KATAKANA")) else name for name in names}
    words = text.split()
    odd = sum(
        bool(re.search(r"[a-z][A-Z]|\w[<>|#;=\]/_]+\w|[a-z]\.[A-Za-z]{3}", word)) for word in words
    )
    return len(scripts) >= 3 or (
        len(words) >= 8 and odd >= max(3, len(words) / 8) and "```" not in text
    )
