"""Loading a model's files from wherever they are kept: a file, a folder, a GGUF or the Hub."""

import json
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from forensics.domain.errors import BadArgument, Unreachable
from forensics.domain.exchange import Json

_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*")
_FILE_ENDINGS = (".jinja", ".jinja2", ".j2", ".json", ".gguf", ".txt")
_TEMPLATE_FILES = (
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "chat_template.json",
)


@dataclass(frozen=True)
class Template:
    text: str
    name: str
    special_tokens: Json = field(default_factory=dict)


def is_hub_name(source: str) -> bool:
    """A mistyped path must not turn into a request, so anything path-like is a path."""
    path_like = (
        source.endswith(_FILE_ENDINGS) or Path(source).exists() or Path(source).parent.is_dir()
    )
    return bool(_HUB_NAME.fullmatch(source)) and not path_like


def model_file(source: str, name: str) -> Path | None:
    """One file of a model folder, or of the Hub repository that the user named."""
    if not is_hub_name(source):
        path = Path(source).expanduser() / name
        return path if path.is_file() else None
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(source, name))
    except Exception as error:
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        if name.startswith("additional"):
            return None
        raise Unreachable(
            f"{source} is no file or folder here, and {name} could not be fetched from Hugging Face"
            f" ({type(error).__name__}). Check the name, set HF_TOKEN for a gated model, or give a"
            " local copy."
        ) from None


def read_json_file(path: Path) -> Json:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadArgument(
            f"{path} is not readable JSON ({error}). Copy it again from the model."
        ) from None
    return value if isinstance(value, dict) else {}


def load_template(source: str | Path) -> Template:
    source = str(source)
    if "{%" in source or "{{" in source:
        return Template(source, "inline template")
    path = Path(source).expanduser()
    if path.is_file():
        found = _from_file(path)
    elif path.is_dir() or is_hub_name(source):
        found = _from_model(source)
    else:
        raise BadArgument(
            f"No template at {source}. Give a .jinja file, tokenizer_config.json,"
            " chat_template.json, a model folder, a GGUF file or a Hugging Face name such as"
            " Qwen/Qwen3-8B."
        )
    if found is None:
        raise BadArgument(
            f"{source} holds no chat template. DeepSeek V3.2 and V4 and many Mistral models have"
            " none: log their prompts instead, and those are audited."
        )
    return found


def _from_file(path: Path) -> Template | None:
    with path.open("rb") as file:
        if file.read(4) == b"GGUF":
            return _from_gguf(file, path)
    if path.suffix == ".json":
        return _from_config(read_json_file(path), path.name)
    try:
        return Template(path.read_text("utf-8-sig"), path.name)
    except UnicodeDecodeError:
        raise BadArgument(f"{path} is not UTF-8 text. Save the template as UTF-8.") from None


def _from_model(source: str) -> Template | None:
    config_file = model_file(source, "tokenizer_config.json")
    config = read_json_file(config_file) if config_file else {}
    name = source if is_hub_name(source) else Path(source).resolve().name
    for file_name in _TEMPLATE_FILES:
        if (path := model_file(source, file_name)) and (found := _from_file(path)):
            return Template(found.text, name, _special_tokens(config))
    gguf = None if is_hub_name(source) else next(iter(sorted(Path(source).glob("*.gguf"))), None)
    return _from_config(config, name) or (_from_file(gguf) if gguf else None)


def _from_config(config: Json, name: str) -> Template | None:
    text = config.get("chat_template")
    if isinstance(text, list):
        text = {one.get("name"): one.get("template") for one in text if isinstance(one, dict)}
    if isinstance(text, dict):
        text = text.get("tool_use") or text.get("default")
    return Template(text, name, _special_tokens(config)) if isinstance(text, str) else None


def _special_tokens(config: Json) -> Json:
    tokens = {
        k: v.get("content") if isinstance(v, dict) else v
        for k, v in config.items()
        if k.endswith("_token")
    }
    return {key: token for key, token in tokens.items() if isinstance(token, str)}


# GGUF's value types by number, as `struct` codes. 8 is a string and 9 an array.
_GGUF_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))


def _from_gguf(file: IO[bytes], path: Path) -> Template | None:
    """Only the header's key-value pairs are read, never the weights."""
    size = path.stat().st_size

    def scalar(code: str) -> Any:
        return struct.unpack("<" + code, file.read(struct.calcsize(code)))[0]

    def length() -> int:
        if (number := scalar("Q")) > min(size, 2**26):
            raise ValueError("a length beyond the file's end")
        return int(number)

    def value(kind: int) -> Any:
        if kind == 8:
            return file.read(length()).decode(errors="replace")
        if kind == 9:
            inner = scalar("I")
            return [value(inner) for _ in range(length())]
        return scalar(_GGUF_SCALARS[kind])

    try:
        scalar("I"), scalar("Q")  # version, tensors
        pairs = {value(8): value(scalar("I")) for _ in range(length())}
        vocabulary = pairs.get("tokenizer.ggml.tokens", [])
        numbers = {f"{n}_token": pairs.get(f"tokenizer.ggml.{n}_token_id") for n in ("bos", "eos")}
        tokens = {
            name: vocabulary[n] for name, n in numbers.items() if n is not None and vocabulary
        }
    except (struct.error, ValueError, LookupError, TypeError, RecursionError):
        raise BadArgument(
            f"The header of {path} is damaged or cut short. Download the file again."
        ) from None
    text = pairs.get("tokenizer.chat_template.tool_use") or pairs.get("tokenizer.chat_template")
    return Template(text, path.name, tokens) if isinstance(text, str) else None
