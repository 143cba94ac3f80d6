"""`forensics lab`: a working folder with the notebooks, and JupyterLab on it."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from forensics.domain.exchange import Json
from forensics.system.bundled import bundled
from forensics.views.progress import tell

CASE_VARIABLE = "FORENSICS_CASE"

_NEWS = "@jupyterlab/apputils-extension:announcements"
_CASE_LINE = re.compile(rf'^CASE = os\.environ\.get\("{CASE_VARIABLE}", ".*"\)', re.MULTILINE)


def case_file(folder: Path, logs: Sequence[str]) -> Path:
    """The same logs come back to the same case, with its notes. Other logs get their own."""
    places = sorted(str(Path(log).resolve()) for log in logs)
    if "-" in logs:
        places.append(secrets.token_hex())
    digest = hashlib.sha256(os.fsencode("\n".join(places))).hexdigest()
    return folder / f"case-{digest[:8]}.duckdb"


def prepare(folder: Path, case: Path) -> list[Path]:
    """Copy the notebooks in, pointed at the case. One that was edited or run is left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    copies = []
    for original in sorted(bundled("notebooks").glob("*.ipynb")):
        copies.append(copy := folder / original.name)
        notebook = _pointed(original, case)
        if not copy.exists() or _pointed(copy, case) == notebook:
            copy.write_text(json.dumps(notebook, indent=1) + "\n", "utf-8")
        else:
            tell(f"Kept your {copy}. Rename or delete it to get a fresh copy.")
    return copies


def _pointed(path: Path, case: Path) -> Json | None:
    line = f'CASE = os.environ.get("{CASE_VARIABLE}", {json.dumps(str(case), ensure_ascii=False)})'
    try:
        notebook: Json = json.loads(path.read_bytes())
        for cell in notebook["cells"]:
            source = _CASE_LINE.sub(lambda _: line, "".join(cell["source"]))
            cell["source"] = source.splitlines(keepends=True)
    except (ValueError, LookupError, TypeError):
        return None
    return notebook


def start(notebook: Path, case: Path, port: int | None, browser: bool) -> None:
    """Run JupyterLab on loopback until it is stopped."""
    from jupyterlab.labapp import LabApp

    os.environ[CASE_VARIABLE] = str(case)  # points the notebooks that were left alone, too
    options = [
        "--ip=127.0.0.1",
        f"--ServerApp.root_dir={notebook.parent.resolve()}",
        f"--LabApp.default_url=/lab/tree/{notebook.name}",
        # JupyterLab would ask the web for news, updates and extensions.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    if port is not None:
        options.append(f"--port={port}")
    if not browser:
        options.append("--no-browser")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        options.append("--allow-root")
    server = LabApp.initialize_server(argv=options)  # type: ignore[no-untyped-call]
    identity = server.identity_provider
    if not identity.auth_enabled:  # the user's own configuration turned the token off
        identity.token, identity.token_generated = secrets.token_hex(24), True
    page = server.web_app.settings["page_config_data"]
    page.setdefault("disabledExtensions", {})[_NEWS] = True
    server.start()
