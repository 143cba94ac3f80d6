"""Raw text and prompts, recovered from token ids."""

from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Json
from forensics.domain.messages import text_of
from forensics.formats.reading import END_OF_TURN
from forensics.readers.entry import as_object, note, objects
from forensics.templates.sources import model_file


def find_tokenizer(source: str) -> Path:
    path = Path(source).expanduser()
    found = path if path.is_file() else model_file(source, "tokenizer.json")
    if found is None:
        raise BadArgument(
            f"No tokenizer at {source}. Give a tokenizer.json, a model folder or a Hugging Face"
            " name."
        )
    load_tokenizer(str(found.resolve()))
    return found


@lru_cache(maxsize=2)
def load_tokenizer(path: str) -> Any:
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_file(path)
    except Exception as error:
        raise BadArgument(
            f"{path} is not a tokenizer.json ({error}). Give the file of that name from the model."
        ) from None


def _ids(value: Any) -> list[int] | None:
    valid = (
        isinstance(value, list)
        and value
        and all(type(token) is int and 0 <= token < 2**31 for token in value)
    )
    return value if valid else None


def decode_tokens(record: Json, tokenizer_path: str) -> Json:
    """The record with text in place of ids, where it has ids and no text."""
    cut = as_object(record.get("capture")).get("cut") or ()
    prompt_ids = (
        _ids(record.get("prompt_token_ids"))
        if record.get("prompt") is None or "prompt" in cut
        else None
    )
    ids = _ids(record.get("raw_token_ids")) if "raw_token_ids" not in cut else None
    if not (prompt_ids or ids):
        return record
    tokenizer, record = load_tokenizer(tokenizer_path), dict(record)
    capture = record["capture"] = dict(as_object(record.get("capture")))
    if any(tokenizer.id_to_token(token) is None for token in {*(prompt_ids or ()), *(ids or ())}):
        note(
            record,
            "notes",
            "The tokenizer lacks some of the logged token ids, so it is not this model's and was"
            " not used.",
        )
        return record
    if prompt_ids:
        record["prompt"] = tokenizer.decode(prompt_ids, skip_special_tokens=False)
        del record["prompt_token_ids"]
        capture["cut"] = [field for field in cut if field != "prompt"]
    if ids:
        _add_output(record, capture, ids, tokenizer)
    return record


def _add_output(record: Json, capture: Json, ids: list[int], tokenizer: Any) -> None:
    # The ids end with the token that stopped generation, which the parsers never saw.
    if ended := tokenizer.decode(ids[-1:], skip_special_tokens=False) in END_OF_TURN:
        ids = ids[:-1]
    full, plain = (tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True))
    choice = next(iter(objects(as_object(record.get("response")).get("choices"))), {})
    request, message = as_object(record.get("request")), as_object(choice.get("message"))
    if full != plain:
        capture["with_special_tokens"] = full
    if record.get("raw_output") is not None and "raw_output" not in capture.get("cut", ()):
        return
    delivered = "".join(
        text_of(message.get(key)) for key in ("reasoning", "reasoning_content", "content")
    )
    skipped = (
        not message.get("tool_calls")
        and bool(plain.strip())
        and delivered.rstrip().endswith(plain.strip()[-80:])
        and not delivered.rstrip().endswith(full.strip()[-80:])
    )
    text = plain if skipped else full
    stops = request.get("stop") if isinstance(request.get("stop"), list) else [request.get("stop")]
    for stop in (stop for stop in stops or () if isinstance(stop, str) and stop):
        text = text.partition(stop)[0]
    record["raw_output"] = text
    capture["cut"] = [field for field in capture.get("cut", ()) if field != "raw_output"]
    if ended:
        record.setdefault("raw_finish_reason", "stop")
    if sizes := _ids(record.get("raw_token_chunks")):
        record["raw_chunks"] = _chunks(text, ids, sizes, tokenizer, skipped)


def _chunks(text: str, ids: list[int], sizes: list[int], tokenizer: Any, skip: bool) -> list[str]:
    chunks, done, position = [], 0, 0
    for end in accumulate(sizes):
        piece = tokenizer.decode(ids[done:end], skip_special_tokens=skip)
        # A character that spans two chunks belongs to the later one.
        if piece and text.startswith(piece, position):
            chunks.append(piece)
            done, position = end, position + len(piece)
    return [*chunks, text[position:]] if position < len(text) else chunks
