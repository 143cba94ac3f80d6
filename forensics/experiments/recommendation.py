"""What one deployment's rows of the matrix add up to, ending in a command line."""

import re
import shlex
from collections import Counter

from forensics.attribution.flags import parser_flag
from forensics.domain.exchange import NO_PARSER, Deployment, Json
from forensics.domain.quoting import count
from forensics.experiments.reparsing import OUR_READER
from forensics.formats.identify import formats_of_model

_REASONING = {
    "qwen": "qwen3",
    "glm": "glm45",
    "kimi": "kimi_k2",
    "gemma": "gemma4",
    "mistral": "mistral",
}


def recommend(deployment: Deployment, rows: list[Json], mechanisms: Counter[str]) -> list[str]:
    """Sentences, and last a command line if anything should change."""
    ours = [row for row in rows if row["parsed_by"] == OUR_READER] or rows

    def worth(row: Json) -> tuple[int, ...]:
        unreadable = row["parser_reads_template"] is False
        gain = row["fixed"] - row["broken"]
        return (
            gain,
            not unreadable,
            row["template_faults_removed"],
            row["flag"] == deployment.tool_parser,
            not row["needs_regeneration"],
        )

    best = max(ours, key=worth)
    if best["unknown"] == best["exchanges"] and not best["template_faults_removed"]:
        return ["The log holds no raw text, so nothing could be re-parsed."]
    sentences, flag = [], deployment.tool_parser
    gain = f"{count(best['fixed'], 'exchange')} and breaks {best['broken']:,}"
    if best["fixed"] > best["broken"] and best["flag"] != flag:
        sentences.append(f"Re-parsing shows that `{best['flag']}` fixes {gain}.")
        flag = best["flag"]
    elif best["fixed"] > best["broken"]:
        way = (
            'send `"stream": false` or try another version'
            if mechanisms["broken_by_streaming"]
            else "try another version"
        )
        sentences.append(
            f"`{flag}` is the right flag, but this server's parser damaged"
            f" {count(best['fixed'], 'exchange')} that a faultless one delivers: {way}."
        )
    reasoning = deployment.reasoning_parser
    if best["valid_reasoning_on"] > best["valid_reasoning_off"] and reasoning == NO_PARSER:
        reasoning = next(
            (name for word, name in _REASONING.items() if word in (deployment.model or "").lower()),
            "NAME",
        )
        sentences.append(
            "A reasoning parser keeps drafts from becoming calls in"
            f" {count(best['valid_reasoning_on'] - best['valid_reasoning_off'], 'exchange')}."
        )
    template = best["template"] if best["template_faults_removed"] else None
    if template:
        sentences.append(
            f"{'The reference template' if template == 'reference' else template} renders"
            f" {count(best['template_faults_removed'], 'failed request')} without the flaw. What"
            " the model would then write needs regeneration."
        )
    if (flag, reasoning, template) == (deployment.tool_parser, deployment.reasoning_parser, None):
        return sentences or ["No parser or template here does better than the logged ones."]
    return [*sentences, f"`{command_line(deployment, flag, reasoning, template)}`"]


def _word(text: str) -> str:
    """Logged text as one inert word of a shell command."""
    return shlex.quote(re.sub(r"[\x00-\x1f\x7f`]", "", text).lstrip("-"))


def command_line(
    deployment: Deployment, flag: str | None, reasoning: str | None, template: str | None
) -> str:
    model, engine = _word(deployment.model or "MODEL"), deployment.server
    file = template and _word(
        template if template.endswith(".jinja") else f"{template.rpartition('/')[2]}.jinja"
    )
    if engine == "llamacpp":
        return f"llama-server --model {model} --jinja" + (
            f" --chat-template-file {file}" if file else ""
        )
    if engine == "ollama":
        return (
            f"printf 'FROM %s\\nPARSER %s\\n' {model} {_word(flag or 'NAME')} > Modelfile && ollama"
            " create mended"
        )
    engine = "sglang" if engine == "sglang" else "vllm"
    words = [
        f"python -m sglang.launch_server --model-path {model}"
        if engine == "sglang"
        else f"vllm serve {model}"
    ]
    if flag in (None, NO_PARSER):
        flag = next(
            (
                name
                for format in formats_of_model(deployment.model)
                for name in format.parsers(engine)
            ),
            None,
        )
    words += [parser_flag(engine, _word(flag))] if flag else []
    words += (
        [f"--reasoning-parser {_word(reasoning)}"] if reasoning and reasoning != NO_PARSER else []
    )
    return " ".join([*words, *[f"--chat-template {file}"] * bool(file)])
