"""A record as it was read, completed with what the user told the load."""

from forensics.domain.exchange import Json
from forensics.readers.entry import note
from forensics.readers.options import ReadOptions
from forensics.readers.record import deployment_fields
from forensics.readers.tokens import decode_tokens


def completed(record: Json, options: ReadOptions) -> Json:
    """The log's own word always stands: options fill in only what it leaves out."""
    if not options.adds_anything:
        return record
    logged = record.get("deployment") or {}
    known = deployment_fields(record)
    named = (
        options.named.get(str(known.get("name")))
        or options.named.get(str(known.get("model")))
        or {}
    )
    stated = {
        key: value for key, value in logged.items() if value is not None or key.endswith("_parser")
    }
    deployment = {**options.maker, **options.deployment, **named, **stated}
    record = {**record, "deployment": deployment}
    if (
        "reference_template" in options.maker
        and not {"chat_template", "chat_template_path"} & deployment.keys()
    ):
        if record.get("prompt") is None:
            note(
                record,
                "notes",
                "The log names no template, so the model's own is taken to be the one served.",
            )
        deployment["chat_template"] = options.maker["reference_template"]
    return decode_tokens(record, options.tokenizer) if options.tokenizer else record
