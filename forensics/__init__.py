"""Was it the model, the parser, the chat template or the decoding settings?

Everything here is imported on first use, so `diagnose` loads neither pandas, DuckDB nor Altair.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forensics.domain.errors import ForensicsError
from forensics.domain.version import __version__

if TYPE_CHECKING:
    from forensics.attribution.rules import WrongTool
    from forensics.case import Case
    from forensics.diagnosis import Verdict, diagnose
    from forensics.guarding import guard
    from forensics.opening import load, open
    from forensics.recorder import record
    from forensics.system.bundled import sample_logs

__all__ = [
    "Case",
    "ForensicsError",
    "Verdict",
    "WrongTool",
    "__version__",
    "diagnose",
    "guard",
    "load",
    "open",
    "record",
    "sample_logs",
]

_HOMES = {
    "Case": "case",
    "Verdict": "diagnosis",
    "WrongTool": "attribution.rules",
    "diagnose": "diagnosis",
    "guard": "guarding",
    "load": "opening",
    "open": "opening",
    "record": "recorder",
    "sample_logs": "system.bundled",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forensics' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"forensics.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
