"""Adding and removing engines. Each piece is built aside and moved into place when it works."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument, ForensicsError, Unreachable
from forensics.engines.cache import (
    SUPPORT_PACKAGES,
    SUPPORTED,
    Engine,
    cache_folder,
    installed_engines,
    named_engine,
    newest_supported,
    parse_spec,
    support_folder,
)
from forensics.engines.process import CouldNotReplay, Worker

Tell = Callable[[str], None]

_KEPT = (".py", ".jinja", ".json", "/METADATA", "/LICENSE")
# Only a wheel's Python files are used, so the Linux one serves on any machine.
_PLATFORMS = [
    "manylinux1_x86_64",
    "manylinux2014_x86_64",
    "linux_x86_64",
    *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 43)),
]
_LACKING = re.compile(r"No module named '(\w+)'")
_MAX_STAND_INS = 8
_ABANDONED_AFTER_SECONDS = 24 * 3600


def add_from_wheel(
    spec: str, find_links: Path | None, plugins: Sequence[Path], tell: Tell
) -> Engine:
    name, version = parse_spec(spec)
    if version is None:
        raise BadArgument(
            f"Give the version that your server runs, such as {newest_supported(name)}."
        )
    if find_links and not find_links.is_dir():
        raise BadArgument(
            f"--find-links {find_links} is not a folder. Name the one with the wheels."
        )
    plugin_files = _plugin_files(name, plugins)
    with suppress(BadArgument):
        present = named_engine(spec)
        if not present.python and present.plugins == plugin_files and support_folder().is_dir():
            tell(f"{present.title} is already installed.")
            return present
    with _workshop() as workshop:
        pip = _pip(workshop)
        wheel = _fetch_wheel(pip, f"{name}=={version}", find_links, workshop / "wheel", tell)
        engine = Engine(name, wheel.name.split("-")[1], workshop / "engine", plugins=plugin_files)
        _unpack(wheel, engine.folder / "source")
        if not support_folder().is_dir():
            _install_support(pip, find_links, workshop / "support", tell)
        return _check_and_keep(engine, workshop, tell)


def add_from_environment(
    spec: str | None, python: Path, plugins: Sequence[Path], tell: Tell
) -> Engine:
    """Register an environment that already has the engine. Nothing is downloaded or copied."""
    interpreter = _interpreter(python)
    wanted, version = parse_spec(spec) if spec else (None, None)
    held = {
        name: _version_in(interpreter, name)
        for name in ([wanted] if wanted else ["vllm", "sglang"])
    }
    found = [(name, number) for name, number in held.items() if number]
    if not found:
        raise BadArgument(
            f"{python} has no {' or '.join(held)}. Name the Python that runs your server."
        )
    if len(found) > 1:
        raise BadArgument(
            f"{python} has both engines. Say which: forensics engines add vllm --python {python}"
        )
    name, number = found[0]
    if version and version not in (number, number.partition("+")[0]):
        raise BadArgument(f"{python} has {name} {number}, not {version}. Leave the version out.")
    with _workshop() as workshop:
        engine = Engine(
            name, number, workshop / "engine", interpreter, _plugin_files(name, plugins)
        )
        engine.folder.mkdir()
        return _check_and_keep(engine, workshop, tell)


def remove(spec: str) -> Engine:
    """The shared packages go with the last engine. A user's own environment is only forgotten."""
    name, version = parse_spec(spec)
    own = [engine.spec for engine in installed_engines() if engine.name == name]
    if version is None and len(own) > 1:
        raise BadArgument(f"Say which one to remove: {', '.join(own)}.")
    try:
        engine = named_engine(spec)
    except BadArgument:
        raise BadArgument(f"{spec} is not installed. See: forensics engines list") from None
    with _workshop() as workshop:
        engine.folder.rename(workshop / "engine")
        shared = support_folder().parent
        if shared.is_dir() and all(other.python for other in installed_engines()):
            shared.rename(workshop / "support")
    return engine


@contextmanager
def _workshop() -> Iterator[Path]:
    """A scratch folder on the cache's own disk, so that a move out of it is atomic."""
    cache = cache_folder()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=cache, prefix=".unfinished-")
    except OSError as error:
        raise ForensicsError(
            f"Could not write to {cache}: {error.strerror}. Set FORENSICS_CACHE to another folder."
        ) from None
    for left in cache.glob(".unfinished-*"):  # by a process that was killed
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(left)
    with scratch as folder:
        yield Path(folder)


def _run(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def _last_words(done: subprocess.CompletedProcess[str]) -> str:
    lines = (done.stderr or done.stdout).strip().splitlines() or ["no message"]
    errors = [line for line in lines if line.startswith("ERROR")] or lines
    return errors[-1].removeprefix("ERROR: ").rstrip(".")[:400]


def _pip(workshop: Path) -> list[str]:
    """The user's own pip. An environment made by uv has none, so it borrows Python's."""
    python = sys.executable
    if find_spec("pip") is None:
        done = _run([python, "-m", "venv", workshop / "pip"])
        if done.returncode:
            raise ForensicsError(f"{python} has no pip ({_last_words(done)}). Install pip there.")
        python = _interpreter(workshop / "pip")
    return [python, "-m", "pip", "--no-input", "--disable-pip-version-check"]


def _only_from(folder: Path) -> list[str]:
    return ["--no-index", "--find-links", str(folder.absolute())]


def _fetch_wheel(
    pip: list[str], spec: str, find_links: Path | None, target: Path, tell: Tell
) -> Path:
    if find_links:
        tell(f"Taking the wheel of {spec} from {find_links}.")
    else:
        tell(f"Downloading the wheel of {spec} with pip (40 to 450 MB; its Python files are kept).")
    command = [*pip, "download", "--no-deps", "--only-binary", ":all:", "--dest", str(target), spec]
    command += ["--python-version", "3.11", *(f"--platform={one}" for one in _PLATFORMS)]
    done = _run(command + _only_from(find_links) if find_links else command)
    wheel = next(target.glob("*.whl"), None)
    if done.returncode or wheel is None:
        raise Unreachable(
            f"pip could not get {spec}: {_last_words(done)}. Check the version, or give a folder"
            " that has its wheel with --find-links DIR, or the server's own Python with --python"
            " PATH."
        )
    return wheel


def _unpack(wheel: Path, target: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(
                target, [name for name in archive.namelist() if name.endswith(_KEPT)]
            )
    except zipfile.BadZipFile as error:
        raise Unreachable(f"{wheel.name} is damaged ({error}). Download it again.") from None
    wheel.unlink()


def _install_support(pip: list[str], find_links: Path | None, target: Path, tell: Tell) -> None:
    command = [*pip, "install", "--no-deps", "--no-user", "--no-compile", "--only-binary", ":all:"]
    command += ["--target", str(target), "--requirement", str(SUPPORT_PACKAGES)]
    if find_links and not _run(command + _only_from(find_links)).returncode:
        tell(f"Took the packages that engines import from {find_links}.")
    else:
        tell("Downloading the packages that engines import (once; about 400 MB on disk, no torch).")
        done = _run([*command, "--find-links", str(find_links)] if find_links else command)
        if done.returncode:
            raise Unreachable(
                f"pip could not install the packages in {SUPPORT_PACKAGES}: {_last_words(done)}."
                " Put their wheels in the --find-links folder, or use the server's own Python with"
                " --python PATH."
            )
    support_folder().parent.mkdir(exist_ok=True)
    try:
        target.rename(support_folder())
    except OSError:
        if not support_folder().is_dir():  # else another process has just done the same
            raise


def _interpreter(python: Path) -> str:
    """Not resolved: an environment's Python is a link, and only the link knows the environment."""
    python = python.expanduser()
    for candidate in (python, python / "bin" / "python", python / "Scripts" / "python.exe"):
        if found := shutil.which(candidate):
            return str(Path(found).absolute())
    raise BadArgument(f"--python {python} is not a Python. Name an environment, or its bin/python.")


def _version_in(python: str, name: str) -> str | None:
    asking = f"import importlib.metadata as m; print(m.version({name!r}))"
    done = _run([python, "-I", "-c", asking])
    words = done.stdout.split()
    return words[-1] if words and not done.returncode and words[-1][0].isdigit() else None


def _plugin_files(name: str, plugins: Sequence[Path]) -> tuple[str, ...]:
    if plugins and name != "vllm":
        raise BadArgument("--plugin is vLLM's `--tool-parser-plugin`; SGLang has no such option.")
    for plugin in plugins:
        if not plugin.is_file():
            raise BadArgument(f"--plugin {plugin} is not a file. Name the parser's Python file.")
    return tuple(str(plugin.absolute()) for plugin in plugins)


def _check_and_keep(engine: Engine, workshop: Path, tell: Tell) -> Engine:
    tell(f"Checking {engine.title} on a known-good call.")
    engine = _checked(engine)
    engine.write_manifest()
    place = cache_folder() / "engines" / f"{engine.name}-{engine.version}"
    place.parent.mkdir(exist_ok=True)
    if place.exists():
        place.rename(workshop / "replaced")
    engine.folder.rename(place)
    return replace(engine, folder=place)


def _checked(engine: Engine) -> Engine:
    """With its parsers' names. A package that it lacks gets a stand-in, and it is tried again."""
    try:
        with Worker(engine) as worker:
            tool_parsers, reasoning_parsers = worker.start()
    except CouldNotReplay as reason:
        lacking = _LACKING.search(str(reason))
        if (
            lacking
            and lacking[1] not in (engine.name, *engine.stand_ins)
            and len(engine.stand_ins) < _MAX_STAND_INS
        ):
            return _checked(replace(engine, stand_ins=(*engine.stand_ins, lacking[1])))
        raise ForensicsError(
            f"{engine.title} was not added: {reason}. The tested versions are"
            f" {', '.join(SUPPORTED)}; for another, try the server's own Python with --python PATH."
        ) from None
    return replace(engine, tool_parsers=tool_parsers, reasoning_parsers=reasoning_parsers)
