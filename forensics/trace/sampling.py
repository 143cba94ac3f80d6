"""Sampling settings that are far from the publisher's, and the damage that they leave in text."""

import re
import unicodedata

from msgspec import Struct

from forensics.domain.lazy import kept_with_its_argument
from forensics.domain.quotes import listed
from forensics.servers.request_fields import PENALTIES
from forensics.trace.trace import Trace

_USUAL_TEMPERATURE = 0.6
EXTREME_TEMPERATURE = 1.3
_NO_WORD = re.compile(r"[a-z][A-Z]|\w[<>|#;=\]/_]+\w|[a-z]\.[A-Za-z]{3}")


class Setting(Struct, frozen=True):
    field: str
    value: float
    advised: float
    from_publisher: bool

    def __str__(self) -> str:
        basis = "the model publisher's is" if self.from_publisher else "the usual value is"
        return f"`{self.field}` is {self.value:g} ({basis} {self.advised:g})"


def _number(holder: dict[str, object] | None, field: str) -> float | None:
    value = (holder or {}).get(field)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if abs(value) < 1e9 else None


def _setting(trace: Trace, field: str, usual: float) -> Setting | None:
    value = _number(trace.request.body, field)
    if value is None:
        return None
    advised = _number(trace.deployment.generation_config, field)
    return Setting(field, value, usual if advised is None else advised, advised is not None)


def extreme_settings(trace: Trace) -> list[Setting]:
    found = [one for one in penalties(trace) if _is_extreme(one)]
    heat = _setting(trace, "temperature", _USUAL_TEMPERATURE)
    if heat is None or heat.value <= heat.advised or _number(trace.request.body, "top_k") == 1:
        return found
    far_from_publisher = heat.from_publisher and heat.value >= max(1.0, heat.advised + 0.7)
    return [heat, *found] if far_from_publisher or heat.value >= EXTREME_TEMPERATURE else found


def _is_extreme(setting: Setting) -> bool:
    """Where the publisher is known to advise less, half the way there is far enough."""
    penalty = PENALTIES[setting.field]
    halfway = (penalty.spoils_copies + penalty.extreme) / 2
    against_advice = setting.from_publisher and setting.advised == penalty.neutral
    return setting.value >= (halfway if against_advice else penalty.extreme)


@kept_with_its_argument
def penalties(trace: Trace) -> list[Setting]:
    """Penalties above the publisher's, which push the model away from repeating text exactly."""
    found = []
    for field, penalty in PENALTIES.items():
        if trace.request.body.get(field, penalty.neutral) == penalty.neutral:
            continue
        setting = _setting(trace, field, penalty.neutral)
        if setting and setting.value >= penalty.spoils_copies and setting.value > setting.advised:
            found.append(setting)
    return found


def warm_setting(trace: Trace) -> Setting | None:
    """A temperature that is not extreme, and too high to be called harmless."""
    heat = _setting(trace, "temperature", _USUAL_TEMPERATURE)
    return heat if heat and heat.value > max(1.0, heat.advised) else None


def greedy_against_advice(trace: Trace) -> Setting | None:
    heat = _setting(trace, "temperature", _USUAL_TEMPERATURE)
    return (
        heat if heat and heat.from_publisher and heat.value <= 0.1 and heat.advised >= 0.5 else None
    )


def as_request_fields(settings: list[Setting]) -> str:
    """The advised values, ready to paste."""
    return listed([f'`"{one.field}": {one.advised:g}`' for one in settings])


def loop_in(text: str) -> str | None:
    """A stretch that the end of the text repeats exactly, again and again."""
    tail = text[-1500:]
    # Any such stretch repeats the last 20 characters, so only their places need a look.
    at = len(tail) - 21
    while at > 0 and (at := tail.rfind(tail[-20:], 0, at + 19)) >= 0:
        size = len(tail) - 20 - at
        span = max(3 * size, 40)
        if span <= len(tail) and tail[-span + size :] == tail[-span:-size] and tail[-size:].strip():
            return tail[-size:]
    return None


def runs_in_a_loop(trace: Trace) -> str | None:
    if not trace.hit_limit:
        return None
    return loop_in(trace.text or trace.written(None, trace.calls[-1] if trace.calls else None))


def is_junk(text: str) -> bool:
    """Word salad: several scripts at once, or many words that no language has."""
    text = text[:2000]
    words = text.split()
    odd = sum(bool(_NO_WORD.search(word)) for word in words)
    mostly_odd = len(words) >= 8 and odd >= max(3, len(words) / 8) and "```" not in text
    # A text about languages has several scripts too, but each of its words is a real one.
    is_mixed = len(_scripts(text)) >= 3 and (odd > 0 or any(len(_scripts(w)) > 1 for w in words))
    return is_mixed or mostly_odd


def _scripts(text: str) -> set[str]:
    names = (unicodedata.name(c, "?").split()[0] for c in set(text) if c.isalpha())
    return {"CJK" if name.startswith(("HIRAGANA", "KATAKANA")) else name for name in names}
