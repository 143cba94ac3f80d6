"""A server's own defaults for generation: what it tells, and how to remove one."""

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.domain.fix import Fix
from forensics.features.doctor.examination import Examination
from forensics.servers.fixes import remove_default


def told(exam: Examination) -> Json:
    return exam.deployment.generation_config or {}


def remove_setting(exam: Examination, field: str, value: str | None = None) -> Fix:
    """`field` has its name in a request."""
    fix = remove_default(exam.deployment, field, value)
    if fix.component == "server" and field not in told(exam):
        return replace(fix, text=f"{fix.text} If it is not set there, a gateway in front sets it.")
    return fix
