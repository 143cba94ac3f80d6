"""Every format that we read, as data. To add one, add a declaration and an example to the tests.

`models` is matched against the model's name in lower case. In `vllm`, `sglang` and `ollama`, the
first parser is the one to recommend; the others read the format too.
"""

from dataclasses import dataclass

from forensics.formats.channels import Channels
from forensics.formats.json_calls import JsonCalls, NamedJson
from forensics.formats.literal_calls import BraceCalls, PythonCalls
from forensics.formats.syntax import Syntax
from forensics.formats.tag_calls import TagCalls


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    title: str
    syntax: Syntax
    models: str = "(?!)"
    vllm: str = ""
    sglang: str = ""
    ollama: str = ""
    thinking: tuple[str, str] = ("<think>", "</think>")
    fenced: bool = False  # a code fence around the calls is part of the format

    def parsers(self, engine: str) -> list[str]:
        return {"vllm": self.vllm, "sglang": self.sglang, "ollama": self.ollama}.get(
            engine, ""
        ).split()


def _xml(tag: str, line: str = "\n") -> TagCalls:
    return TagCalls(
        section=(f"<{tag}>{line}", f"{line}</{tag}>"),
        section_per_call=True,
        separator=line,
        call=("<function={name}>" + line, "</function>"),
        argument=("<parameter={key}>" + line, f"{line}</parameter>{line}"),
    )


def _invoke(section: str, prefix: str = "", flag: str = "") -> TagCalls:
    return TagCalls(
        section=(f"<{section}>\n", f"\n</{section}>"),
        separator="\n",
        call=(f'<{prefix}invoke name="{{name}}">\n', f"</{prefix}invoke>"),
        argument=(f'<{prefix}parameter name="{{key}}"{flag}>', f"</{prefix}parameter>\n"),
    )


def _dsml(section: str, prefix: str = "｜DSML｜") -> TagCalls:
    return _invoke(prefix + section, prefix, ' string="{string}"')


def _key_value(tag: str, prefix: str = "") -> TagCalls:
    return TagCalls(
        call=(f"<{tag}>{{name}}", f"</{tag}>"),
        argument=(
            f"<{prefix}arg_key>{{key}}</{prefix}arg_key>\n<{prefix}arg_value>",
            f"</{prefix}arg_value>",
        ),
    )


_DEEPSEEK = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
_XML_VLLM = "qwen3_coder qwen3_xml granite_toolcall_parser seed_oss step3p5 step5 zaya zaya_xml"

# fmt: off
FORMATS = (
    Format(
        "hermes", "Hermes JSON",
        JsonCalls(opening="<tool_call>\n", closing="\n</tool_call>", separator="\n"),
        models=r"hermes|qwq|qwen-?2|qwen-?3(?![.-]?[5-9](?![\d.]*b)|.*coder)|granite-?4(?!\.[2-9])|ernie-?4|trinity|smollm3",
        vllm="hermes qwen3_json granite4 ernie45 ripple", sglang="qwen25 qwen hermes trinity",
        ollama="qwen3 qwen3-thinking qwen3-vl-instruct qwen3-vl-thinking",
    ),
    Format(
        "exaone", "EXAONE JSON",
        JsonCalls(opening="<tool_call>", closing="</tool_call>"),
        models="exaone", vllm="hermes", sglang="hermes",
    ),
    Format(
        "smollm2", "SmolLM2's list in one tag",
        JsonCalls(opening="<tool_call>", closing="</tool_call>", listed=True),
        models="smollm-?2", vllm="xlam",
    ),
    Format(
        "qwen_xml", "Qwen XML", _xml("tool_call"),
        models=r"qwen-?3(\.[5-9]|_[5-9](?![\d.]*b)|.*coder)|nemotron-?3|step-?3[.p]5|nanbeige|mimo",
        vllm=f"{_XML_VLLM} mimo", sglang="qwen3_coder nanbeige step3p5 mimo",
        ollama="qwen3-coder qwen3.5 nemotron-3-nano",
    ),
    Format(
        "kimi_k2", "Kimi K2",
        NamedJson(
            section=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
            opening="<|tool_call_begin|>", middle="<|tool_call_argument_begin|>",
            closing="<|tool_call_end|>", numbered=True,
        ),
        models="kimi-?k2", vllm="kimi_k2", sglang="kimi_k2",
    ),
    Format(
        "deepseek_v3", "DeepSeek V3",
        NamedJson(
            section=_DEEPSEEK, separator="\n", opening="<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
            middle="\n```json\n", closing="\n```<｜tool▁call▁end｜>",
        ),
        models=r"deepseek-?(v3(?![._-]?[12](?!\d))|r1)", vllm="deepseek_v3", sglang="deepseekv3",
    ),
    Format(
        "deepseek_v31", "DeepSeek V3.1",
        NamedJson(
            section=_DEEPSEEK, opening="<｜tool▁call▁begin｜>", middle="<｜tool▁sep｜>",
            closing="<｜tool▁call▁end｜>",
        ),
        models=r"deepseek-?v3[._-]?(1(?!\d)|2-exp)", vllm="deepseek_v31", sglang="deepseekv31",
        ollama="deepseek3",
    ),
    Format(
        "dsml_v32", "DeepSeek V3.2 DSML", _dsml("function_calls"),
        models=r"deepseek-?v3[._-]?2(?!\d|-exp)", vllm="deepseek_v32", sglang="deepseekv32",
    ),
    Format(
        "dsml_v4", "DeepSeek V4 DSML", _dsml("tool_calls"),
        models=r"deepseek-?v4(?![._]1)", vllm="deepseek_v4", sglang="deepseekv4",
    ),
    Format(
        "dsml_v41", "DeepSeek V4.1 DSML", _dsml("calls", "｜DSML｜ "),
        models=r"deepseek-?v4[._]1", vllm="deepseek_v41", sglang="deepseekv41 deepseekv4",
    ),
    Format(
        "glm", "GLM", _key_value("tool_call"),
        models=r"glm-?(4[._][5-9]|[5-9])|(?<![a-z])ling-?3|laguna", vllm="glm47 glm45 ling3 poolside_v1",
        sglang="glm47 glm45 glm ling3 poolside_v1 spark25", ollama="glm-4.7 glm-ocr",
    ),
    Format(
        "llama_json", "Llama JSON",
        JsonCalls(
            opening="<|python_tag|>", bare=True, argument_keys=("parameters", "arguments"),
            separator="; ",
        ),
        models=r"llama-?(3[._][1-3]|4)", vllm="llama3_json llama4_json", sglang="llama3",
    ),
    Format(
        "pythonic", "pythonic", PythonCalls(),
        models=r"llama-?(3[._]2|4)|toolace", vllm="pythonic llama4_pythonic", sglang="pythonic",
    ),
    Format(
        "mistral", "Mistral v11",
        NamedJson(
            opening="[TOOL_CALLS]", middle="[ARGS]",
            middle_pattern=r"(?:\[CALL_ID\]\w{0,80})?\[ARGS\]|(?=\{)",
        ),
        models="mistral|mixtral|ministral|devstral|magistral|codestral|pixtral",
        vllm="mistral", sglang="mistral", ollama="ministral", thinking=("[THINK]", "[/THINK]"),
    ),
    Format(
        "mistral_list", "Mistral before v11",
        JsonCalls(opening="[TOOL_CALLS] ", listed=True),
        models="mistral|mixtral|ministral|devstral|magistral|codestral|pixtral",
        vllm="mistral xlam", sglang="mistral",
    ),
    Format(
        "harmony", "Harmony", Channels(),
        models="gpt-?oss", vllm="openai", sglang="gpt-oss", ollama="harmony",
    ),
    Format(
        "minimax_m2", "MiniMax M2", _invoke("minimax:tool_call"),
        models="minimax-?m2", vllm="minimax_m2", sglang="minimax-m2",
    ),
    Format(
        "gemma4", "Gemma 4",
        BraceCalls(opening="<|tool_call>", closing="<tool_call|>", delimiter='<|"|>'),
        models=r"gemma-?4(?!b)", vllm="gemma4", sglang="gemma4", ollama="gemma4",
        thinking=("<|channel>thought", "<channel|>"),
    ),
    Format(
        "granite3", "Granite 3",
        JsonCalls(opening="<|tool_call|>", other_openings=("<tool_call>",), bare=True, listed=True),
        models="granite-?3", vllm="granite",
    ),
    Format(
        "granite_20b", "Granite 20B",
        JsonCalls(opening="<function_call> ", separator="\n"),
        models="granite-?20b", vllm="granite-20b-fc",
    ),
    Format(
        "xlam", "xLAM JSON list",
        JsonCalls(bare=True, listed=True, argument_keys=("arguments", "parameters")),
        models="xlam", vllm="xlam", fenced=True,
    ),
    Format(
        "kanana", "Kanana function tags",
        NamedJson(opening="<function=", middle=">", closing="</function>"),
        models=r"kanana-?1|functionary.*3\.1", vllm="functionary_v3_llama_31",
    ),
)
# fmt: on

BY_NAME = {format.name: format for format in FORMATS}
