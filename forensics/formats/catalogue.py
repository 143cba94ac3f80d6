"""Every format that we read, as data. To add one, add a declaration and an example to the tests.

`models` is matched against the model's name in lower case. In `vllm`, `sglang` and `ollama`, the
first parser is the one to recommend, and the second the one to try next; all read the format.
"""

from dataclasses import dataclass

from forensics.domain.changed_copy import replace
from forensics.formats.channels import Channels
from forensics.formats.element_calls import ElementCalls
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
    reasoning: tuple[str, str] = ("", "")  # the usual reasoning parser in vLLM, and in SGLang
    fenced: bool = False  # a code fence around the calls is part of the format

    def parsers(self, engine: str) -> list[str]:
        return {"vllm": self.vllm, "sglang": self.sglang, "ollama": self.ollama}.get(
            engine, ""
        ).split()

    def reasoning_parser(self, engine: str) -> str | None:
        return dict(zip(("vllm", "sglang"), self.reasoning, strict=True)).get(engine) or None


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
    syntax = _invoke(prefix + section, prefix, ' string="{string}"')
    return replace(syntax, self_closing="DSML" in prefix)


def _key_value(tag: str, line: str = "", word: str = "arg", end: str = "") -> TagCalls:
    key, value = f"{word}_key{end}", f"{word}_value{end}"
    return TagCalls(
        call=(f"<{tag}>{{name}}{line}", f"</{tag}>"),
        argument=(f"<{key}>{{key}}</{key}>{line}<{value}>", f"</{value}>{line}"),
        separator=line,
    )


def _hunyuan_4(end: str) -> TagCalls:
    section = (f"<tool_calls{end}>", f"</tool_calls{end}>")
    return replace(_key_value(f"tool_call{end}", end=end), section=section)


def _plamo(name: str) -> str:
    return f"<|plamo:{name}:plamo|>"


_DEEPSEEK = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
_HY4 = r"hunyuan-?v?4(?![\d.]*b)|(?<![a-z])hy-?v?4(?![\d.]*b)"
_M3 = "]<]minimax[>["
_XML_VLLM = "qwen3_coder qwen3_xml granite_toolcall_parser seed_oss step3p5 step5 zaya zaya_xml"

# fmt: off
FORMATS = (
    Format(
        "hermes", "Hermes JSON",
        JsonCalls(opening="<tool_call>\n", closing="\n</tool_call>", separator="\n"),
        models=r"hermes|qwq|qwen-?2|qwen-?3(?![.-]?[5-9](?![\d.]*b)|.*coder)|granite-?4(?!\.[2-9])|ernie-?4|trinity|smollm3|xing-?4",
        vllm="hermes qwen3_json granite4 ernie45 ripple", sglang="qwen hermes qwen25 trinity xing4_0",
        reasoning=("qwen3", "qwen3"),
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
        models=r"qwen-?3(\.[5-9]|_[5-9](?![\d.]*b)|.*coder)|qwen-?4(?![\d.]*b)|nemotron-?3|nanbeige|ornith"
        r"|step-?(3[.p][5-9]|5(?!\d))|granite-?4\.[2-9]",
        vllm=f"{_XML_VLLM} mimo", sglang="qwen3_coder nanbeige step3p5 mimo qwen4 step5 granite_toolcall_parser",
        ollama="qwen3-coder qwen3.5 nemotron-3-nano nemotron-3.5-nano ornith", reasoning=("qwen3", "qwen3"),
    ),
    Format(
        "kimi_k2", "Kimi K2",
        NamedJson(
            section=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
            opening="<|tool_call_begin|>", middle="<|tool_call_argument_begin|>",
            closing="<|tool_call_end|>", numbered=True,
        ),
        models="kimi-?k2", vllm="kimi_k2", sglang="kimi_k2", reasoning=("kimi_k2", "kimi_k2"),
    ),
    Format(
        "deepseek_v3", "DeepSeek V3",
        NamedJson(
            section=_DEEPSEEK, separator="\n", opening="<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
            middle="\n```json\n", closing="\n```<｜tool▁call▁end｜>",
        ),
        models=r"deepseek-?(v3(?![._-]?[12](?!\d))|r1)", vllm="deepseek_v3", sglang="deepseekv3", ollama="cogito",
        reasoning=("deepseek_r1", "deepseek-r1"),
    ),
    Format(
        "deepseek_v31", "DeepSeek V3.1",
        NamedJson(
            section=_DEEPSEEK, opening="<｜tool▁call▁begin｜>", middle="<｜tool▁sep｜>",
            closing="<｜tool▁call▁end｜>",
        ),
        models=r"deepseek-?v3[._-]?(1(?!\d)|2-exp)", vllm="deepseek_v31", sglang="deepseekv31",
        ollama="deepseek3", reasoning=("deepseek_v3", "deepseek-v3"),
    ),
    Format(
        "dsml_v32", "DeepSeek V3.2 DSML", _dsml("function_calls"),
        models=r"deepseek-?v3[._-]?2(?!\d|-exp)", vllm="deepseek_v32", sglang="deepseekv32",
        reasoning=("deepseek_v3", "deepseek-v3"),
    ),
    Format(
        "dsml_v4", "DeepSeek V4 DSML", _dsml("tool_calls"),
        models=r"deepseek-?v4(?![._]1)", vllm="deepseek_v4", sglang="deepseekv4",
        reasoning=("deepseek_v4", "deepseek-v4"),
    ),
    Format(
        "dsml_v41", "DeepSeek V4.1 DSML", _dsml("calls", "｜DSML｜ "),
        models=r"deepseek-?v4[._]1", vllm="deepseek_v41", sglang="deepseekv41 deepseekv4",
        reasoning=("deepseek_v41", "deepseek-v41"),
    ),
    Format(
        "glm", "GLM 4.5", _key_value("tool_call", "\n"),
        models=r"glm-?4[._][56]|(?<![a-z])ling-?3|laguna", vllm="glm45 glm47 ling3 poolside_v1",
        sglang="glm ling3 glm45 poolside_v1", ollama="glm-4.7 laguna poolside-v1", reasoning=("glm45", "glm45"),
    ),
    Format(
        "glm47", "GLM 4.7", _key_value("tool_call"),
        models=r"glm-?(4[._][7-9]|[5-9])", vllm="glm47 glm45 ling3 poolside_v1",
        sglang="glm47 ling3 poolside_v1 spark25 flint",
        ollama="glm-4.7 glm-ocr laguna poolside-v1", reasoning=("glm45", "glm45"),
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
        reasoning=("openai_gptoss", "gpt-oss"),
    ),
    Format(
        "minimax_m2", "MiniMax M2", _invoke("minimax:tool_call"),
        models="minimax-?m2", vllm="minimax_m2", sglang="minimax-m2", reasoning=("minimax_m2", "minimax"),
    ),
    Format(
        "gemma4", "Gemma 4",
        BraceCalls(opening="<|tool_call>", closing="<tool_call|>", delimiter='<|"|>'),
        models=r"gemma-?4(?!b)", vllm="gemma4", sglang="gemma4", ollama="gemma4 gemma4-no-thinking",
        thinking=("<|channel>thought", "<channel|>"), reasoning=("gemma4", "gemma4"),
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
    Format(
        "longcat", "LongCat JSON",
        JsonCalls(opening="<longcat_tool_call>\n", closing="\n</longcat_tool_call>", separator="\n"),
        models="longcat", vllm="longcat", thinking=("<longcat_think>", "</longcat_think>"),
    ),
    Format(
        "hunyuan_a13b", "Hunyuan A13B",
        JsonCalls(opening="<tool_calls>", closing="</tool_calls>", listed=True),
        models=r"hunyuan-?a13b|jamba", vllm="hunyuan_a13b jamba",
    ),
    Format(
        "nemotron", "Nemotron JSON list",
        JsonCalls(opening="<TOOLCALL>", closing="</TOOLCALL>", listed=True),
        models=r"nemotron-?nano-?\d+b-?v2|nemotron-?super-?49b-?v1[._]5", vllm="nemotron_json",
    ),
    Format(
        "phi4_mini", "Phi-4 mini",
        JsonCalls(opening="functools", listed=True, argument_keys=("arguments", "parameters")),
        models="phi-?4-?mini", vllm="phi4_mini_json",
    ),
    Format(
        "internlm", "InternLM",
        JsonCalls(
            opening="<|action_start|><|plugin|>\n", other_openings=("<|action_start|> <|plugin|>",),
            closing="<|action_end|>", argument_keys=("parameters", "arguments"),
        ),
        models="internlm", vllm="internlm",
    ),
    Format(
        "interns1", "Intern-S1",
        JsonCalls(
            opening="<|action_start|> <|plugin|>\n", other_openings=("<|action_start|><|plugin|>",),
            closing="<|action_end|>", argument_keys=("parameters", "arguments"),
        ),
        models="intern-?s1", vllm="internlm", sglang="interns1",
    ),
    Format(
        "gigachat3", "GigaChat 3",
        JsonCalls(
            header="<|message_sep|>\n\n", opening="function call<|role_sep|>\n",
            other_openings=("<|function_call|>",),
        ),
        models=r"gigachat-?3(?![._][5-9])", vllm="gigachat3", sglang="gigachat3",
    ),
    Format(
        "apertus", "Apertus",
        JsonCalls(opening="<|tools_prefix|>", closing="<|tools_suffix|>", listed=True, name_key=None),
        models="apertus", vllm="apertus", sglang="apertus2509",
        thinking=("<|inner_prefix|>", "<|inner_suffix|>"),
    ),
    Format(
        "cohere", "Cohere actions",
        JsonCalls(
            opening="<|START_ACTION|>", closing="<|END_ACTION|>", listed=True, name_key="tool_name",
            argument_keys=("parameters",),
        ),
        models="command-?(a|r7b)", vllm="cohere_command4 cohere_command3", sglang="cohere_command4", ollama="cohere",
        thinking=("<|START_THINKING|>", "<|END_THINKING|>"),
    ),
    Format(
        "inkling", "Inkling",
        JsonCalls(
            header="<|message_model|>{name}", opening="<|content_invoke_tool_json|>",
            closing="<|end_message|>", argument_keys=("args",),
        ),
        models="inkling", vllm="inkling", sglang="inkling inkling2",
    ),
    Format(
        "plamo3", "PLaMo 3",
        NamedJson(
            section=(_plamo("begin_tool_requests"), _plamo("end_tool_requests")),
            opening=_plamo("begin_tool_request") + _plamo("begin_tool_name"),
            middle=_plamo("end_tool_name") + _plamo("begin_tool_arguments") + "<|plamo:constrain|>json<|plamo:msg|>",
            closing=_plamo("end_tool_arguments") + _plamo("end_tool_request"),
        ),
        models="plamo-?3", vllm="plamo3", thinking=(_plamo("begin_think"), _plamo("end_think")),
    ),
    Format(
        "seed_oss", "Seed-OSS XML", _xml("seed:tool_call"),
        models="seed-?oss", vllm="seed_oss", thinking=("<seed:think>", "</seed:think>"),
        reasoning=("seed_oss", ""),
    ),
    Format("zaya", "ZAYA XML", _xml("zyphra_tool_call"), models="zaya", vllm="zaya zaya_xml", sglang="zyphra_xml"),
    Format(
        "mimo", "MiMo's compact XML", _xml("tool_call", ""),
        models="mimo-?v[2-9]", vllm=f"mimo {_XML_VLLM}", sglang="mimo qwen3_coder nanbeige step3p5",
        reasoning=("mimo", "mimo"),
    ),
    Format(
        "hunyuan_v3", "Hunyuan V3",
        TagCalls(
            section=("<tool_calls>\n", "\n</tool_calls>"), separator="\n",
            call=("<tool_call>{name}<tool_sep>\n", "</tool_call>"),
            argument=("<arg_key>{key}</arg_key>\n<arg_value>", "</arg_value>\n"),
        ),
        models=r"hunyuan-?v3|(?<![a-z])hy-?v?3", vllm="hy_v3", sglang="hunyuan", reasoning=("hy_v3", "hunyuan"),
    ),
    Format(
        "hunyuan_v4", "Hunyuan 4", _hunyuan_4(""),
        models=_HY4, vllm="hy_v4", sglang="hunyuan", reasoning=("hy_v4", "hunyuan"),
    ),
    Format(
        "hunyuan_v4_open", "Hunyuan 4, open release", _hunyuan_4(":opensource"),
        models=_HY4, vllm="hy_v4", sglang="hunyuan", reasoning=("hy_v4", "hunyuan"),
        thinking=("<think:opensource>", "</think:opensource>"),
    ),
    Format(
        "ernie55", "ERNIE 5.5", _invoke("ernie:tool_call"),
        models=r"ernie-?5[._][5-9]", sglang="ernie55", reasoning=("", "ernie55"),
    ),
    Format(
        "xing4", "Xing 4", _key_value("tool_call", word="param"),
        models="xing-?4", sglang="xing4_0", reasoning=("", "xing4_0"),
    ),
    Format("iquest", "IQuest", _key_value("iquest_tool_call"), models="iquest-?q1", sglang="iquest_q1"),
    Format(
        "k2_horizon", "K2 Horizon",
        TagCalls(
            section=("<ifm|tool_calls>", "</ifm|tool_calls>"),
            call=("<ifm|tool_call>{name}\n", "</ifm|tool_call>"),
            argument=("<ifm|arg_key>{key}</ifm|arg_key>{type_tag}<ifm|arg_value>", "</ifm|arg_value>"),
        ),
        models="k2-?horizon", vllm="k2_horizon", sglang="k2_horizon", thinking=("<ifm|think>", "</ifm|think>"),
    ),
    Format(
        "gcml", "GigaChat 3.5 GCML", _dsml("tool_calls", "｜GCML｜"),
        models=r"gigachat-?(3[._]5|4(?!\d))", sglang="gigachat35 gigachat4",
    ),
    Format("dots", "dots", _invoke("dots_function_call"), models=r"(?<![a-z])dots", vllm="dots", sglang="dots"),
    Format(
        "minimax_m3", "MiniMax M3",
        ElementCalls(prefix=_M3, section=(f"{_M3}<tool_call>\n", f"\n{_M3}</tool_call>"), separator="\n"),
        models="minimax-?m3", vllm="minimax_m3", sglang="minimax-m3", thinking=("<mm:think>", "</mm:think>"),
    ),
    Format(
        "muse", "Muse",
        replace(
            _invoke("atem:function_calls", "atem:"),
            header=" to={name}<|message|>", separator="<|eom|><|start|>assistant",
        ),
        models=r"muse-?(glimmer|spark)", vllm="muse muse_glimmer musespark", sglang="muse", ollama="glimmer",
    ),
    Format(
        "step3", "Step 3",
        TagCalls(
            section=("<｜tool_calls_begin｜>", "<｜tool_calls_end｜>"),
            call=(
                '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="{name}">',
                "</steptml:invoke><｜tool_call_end｜>",
            ),
            argument=('<steptml:parameter name="{key}">', "</steptml:parameter>"),
        ),
        models=r"step-?3(?![.p]\d)", vllm="step3", sglang="step3", reasoning=("step3", "step3"),
    ),
    Format(
        "minicpm5", "MiniCPM 5",
        TagCalls(
            call=('<function name="{name}">', "</function>"), argument=('<param name="{key}">', "</param>"),
            separator="\n", cdata=True,
        ),
        models="minicpm-?5", vllm="minicpm5", sglang="minicpm5",
    ),
    Format(
        "kimi_k3", "Kimi K3",
        TagCalls(
            section=("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
            call=('<|open|>call tool="{name}" index="{number}"<|sep|>', "<|close|>call<|sep|>"),
            argument=('<|open|>argument key="{key}" type="{type}"<|sep|>', "<|close|>argument<|sep|>"),
            escaped=True,
        ),
        models="kimi-?k3", vllm="kimi_k3", sglang="kimi_k3", reasoning=("kimi_k3", "kimi_k3"),
        thinking=("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    ),
    Format(
        "functiongemma", "FunctionGemma",
        BraceCalls(opening="<start_function_call>", closing="<end_function_call>", delimiter="<escape>"),
        models="function-?gemma", vllm="functiongemma", ollama="functiongemma",
    ),
    Format(
        "lfm2", "LFM2", PythonCalls(opening="<|tool_call_start|>", closing="<|tool_call_end|>"),
        models="lfm-?2", vllm="lfm2", sglang="lfm2", ollama="lfm2 lfm2-thinking",
    ),
    Format(
        "olmo3", "OLMo 3", PythonCalls(opening="<function_calls>", closing="</function_calls>", brackets=False),
        models="olmo-?3", vllm="olmo3", ollama="olmo3 olmo3-think",
    ),
)
# fmt: on

BY_NAME = {format.name: format for format in FORMATS}

# The publishers' templates for these formats show an example call. Other models know theirs by training.
SHOWN_IN_PROMPTS = ("hermes", "qwen_xml", "glm", "glm47")
