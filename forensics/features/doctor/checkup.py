"""One run of doctor, from its arguments to its result."""

from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import count as counter
from pathlib import Path

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Json
from forensics.domain.quotes import count, listed
from forensics.domain.secrets import mask
from forensics.engines.http import Server
from forensics.engines.identify import ServerInfo, identify
from forensics.features.doctor.case_evidence import store_checkup
from forensics.features.doctor.check_order import USUAL_REQUESTS, examine
from forensics.features.doctor.examination import Examination
from forensics.features.doctor.result import Checkup, described
from forensics.features.doctor.retests import MOST_MINIMISED, plan_retests, retest_all
from forensics.readers.options import read_options
from forensics.schemas.tools import toolset
from forensics.store.database import Database
from forensics.views.progress import progress_bar, tell

_MOST_LISTED = 10


def run_checkup(
    url: str,
    model: str | None,
    tools: list[Json] | str | Path | None,
    model_dir: str | Path | None,
    direct: str | None,
    direct_model: str | None,
    timeout: float,
    database: Database | None = None,
) -> Checkup:
    if not timeout > 0:
        raise BadArgument(f"The timeout is {timeout}; give the seconds that one request may take.")
    options = read_options(None, None, model_dir, {}, tools)
    publishers = {
        key: options.maker[key] for key in ("reference_template",) if key in options.maker
    }
    checked_at = datetime.now(UTC).replace(tzinfo=None)
    with ExitStack() as stack:

        def connect(address: str, name: str | None) -> Examination:
            server = stack.enter_context(Server(address, seconds=timeout, tries=2))
            info = identify(server, name)
            return Examination(server, replace(info, deployment=info.deployment | publishers))

        exam = connect(url, model)
        if database and exam.info.model is None:
            exam.info = _logged_model(exam, database)
        _require_model(exam, "--model")
        if direct:
            exam.direct = connect(direct, direct_model)
            exam.direct.info = _same_model(exam.direct, exam.info.model)
            _require_model(exam.direct, "--direct-model")
        plan = plan_retests(database, exam, tell) if database else []
        resent = sum(len(one.records) for one in plan)
        total = USUAL_REQUESTS * (2 if direct else 1) + resent
        tell(_announcement(exam, total, resent))
        progress, sent = stack.enter_context(progress_bar("Examining")), counter(1)
        for one in filter(None, (exam, exam.direct)):
            one.on_request = lambda: progress(min(next(sent), total - 1), total)
        checks = examine(exam, options.tools)
        retests = retest_all(exam, plan, checks)
    records = [one.record for own in (exam.direct, exam) if own for one in own.answers]
    checkup = Checkup(
        mask(exam.server.root),
        checked_at,
        described(exam),
        checks,
        retests=retests,
        records=records,
        own_names=toolset(options.tools or []).names,
    )
    if database:
        checkup = replace(checkup, settled=store_checkup(database, checkup, exam))
    return checkup


def _same_model(direct: Examination, name: str | None) -> ServerInfo:
    """A gateway's name for a model often starts with a provider."""
    known = direct.info.listed_as(name) or direct.info.listed_as((name or "").partition("/")[2])
    if direct.info.model is None and (known or not direct.info.models):
        return _with_model(direct, known or name)
    return direct.info


def _logged_model(exam: Examination, database: Database) -> ServerInfo:
    logged = database.query("SELECT DISTINCT model FROM deployments")
    served = set(filter(None, (exam.info.listed_as(row["model"]) for row in logged)))
    return _with_model(exam, served.pop()) if len(served) == 1 else exam.info


def _with_model(exam: Examination, name: str | None) -> ServerInfo:
    info = identify(exam.server, name)
    return replace(info, deployment=exam.info.deployment | info.deployment)


def _require_model(exam: Examination, option: str) -> None:
    models = exam.info.models
    if exam.info.model is None and models:
        raise BadArgument(
            f"{mask(exam.server.root)} serves {count(len(models), 'model')}. Choose one with"
            f" {option}: {listed(models[:_MOST_LISTED], 'or')}."
        )


def _announcement(exam: Examination, total: int, resent: int) -> str:
    places = listed([mask(one.server.root) for one in (exam, exam.direct) if one])
    said = f"Sending about {total} chat requests to {places}. No tool is run, and no setting is changed."
    if resent:
        said += (
            f" {resent} of them are from your log. Up to {MOST_MINIMISED} that still fail are then"
            " sent in smaller forms."
        )
    return said
