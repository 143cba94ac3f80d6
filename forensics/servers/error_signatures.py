"""What a server's error means. The HTTP status is read first, and then the message."""

from collections.abc import Iterable

from msgspec import Struct

from forensics.domain.exchange import ServerError
from forensics.domain.vocabulary import Stage
from forensics.domain.wordings import any_of

WORDING = "wording"


class Signature(Struct, frozen=True):
    """`source` is the code that writes this message, or `WORDING` if only the words point here."""

    kind: str
    stage: Stage | None  # `None` if the message blames no stage
    source: str
    pattern: str

    @property
    def is_exact(self) -> bool:
        return self.source != WORDING


# fmt: off
UNAVAILABLE = Signature("unavailable", None, WORDING,
    r"out of memory|\bOOM\b|\bNCCL\b|timed? ?out\b|overloaded|rate.?limit|too many requests|quota"
    r"|connection (?:refused|reset|error|closed)|service unavailable|bad gateway"
    r"|(?:retry|try) (?:your request|again later)|network.?error")
REFUSED = Signature("request_refused", "request", WORDING,
    r"validation error|field required|extra inputs|'loc'|cannot unmarshal|not permitted|json.schema"
    r"|invalid (?:'|value|type|tool|message|param)|(?:unsupported|unknown) param|duplicate (?:tool|function)")
PARSER_MISSING = Signature("no_parser", "delivery", WORDING, r"tool.call.parser|enable.auto.tool.choice")
# These come after generation, from whatever reads the output.
AFTER_GENERATION = ("output_unreadable", "bad_header", "invalid_call", "stream_lost_track")
UNREADABLE, BAD_HEADER, INVALID_CALL, LOST_TRACK = AFTER_GENERATION

SIGNATURES = (
    Signature("no_parser", "delivery", "vLLM", r"requires --(?:enable-auto-tool-choice|tool-call-parser)"),
    Signature("no_parser", "delivery", "llama.cpp", r"requires --jinja"),
    PARSER_MISSING,

    Signature("too_long", "request", "vLLM, SGLang",
        r"maximum (?:context|model) length|cannot be greater than max_model_len"),
    Signature("too_long", "request", "SGLang", r"longer than the model's context length"),
    Signature("too_long", "request", "llama.cpp", r"exceeds the available context size"),
    Signature("too_long", "request", WORDING,
        r"context (?:length|size|window)|max_model_len|(?:prompt|input) is too long|longer than the (?:maximum|model)"
        r"|max_(?:completion_|new_)?tokens.{0,60}(?:too large|exceed|greater|at least)"),

    Signature("call_id_refused", "prompt", "Mistral's templates, mistral_common",
        r"call.?ids?\b(?s:.*)(?:length|\b9\b|nine)"),
    Signature("history_refused", "prompt", WORDING,
        r"same number of function calls and responses|followed by tool messages|did not have response"
        r"|insufficient tool messages|missing tool (?:result|response|message)|unexpected tool call id"
        r"|must be a response to a preced|(?:no|without an?) (?:previous|preceding) (?:assistant|tool.?call)"),
    Signature("schema_not_taken", "prompt", WORDING, r"cannot unmarshal .{0,120}(?:parameters|properties)"),

    Signature("choice_not_enforced", "generation", WORDING, r"required, but .{0,20}not call"),
    Signature("token_limit", "generation", WORDING, r"token limit (?:was )?reached"),
    Signature("grammar_derailed", "generation", WORDING, r"advance (?:the )?FSM|grammar rejected|empty grammar stack"),
    Signature("grammar_refused", "generation", "llama.cpp",
        r"failed to parse grammar|JSON schema conversion failed|pattern must start with '\^'|error resolving ref"),
    Signature("grammar_refused", "generation", "vLLM, llguidance",
        r"grammar error|features not supported by (?:xgrammar|guidance)|failed to transform json schema"
        r"|invalid structural tag|unimplemented keys"),
    Signature("grammar_refused", "generation", "SGLang", r"failed to compile \w+ grammar"),
    Signature("grammar_refused", "generation", WORDING,
        r"grammar|guidance|outlines|guided.decoding|structur(?:ed.output|al.tag)|\bFSM\b|\b[EG]BNF\b"
        r"|initialize samplers"),

    Signature(LOST_TRACK, "delivery", WORDING,
        r"invalid diff|now finding less tool calls"
        r"|extract_tool_calls|streamed_args|_tool_parser\.py|parse_streaming_increment"),
    Signature(LOST_TRACK, "delivery", WORDING,
        r"(?:conver|transform|translat|deseriali[sz]|decod)\w*.(?:the |its |a )?(?:response|chunk)"
        r"|(?:response|chunk)\b.{0,20}not be (?:conver|transform|translat|deseriali[sz]|decod)"
        r"|ResponseValidationError|validation errors? for \w*(?:Response|Chunk|Delta|FunctionCall\b|ToolCall\b)"),
    Signature(BAD_HEADER, "output", WORDING,
        r"tokens? remaining in message header|while expecting start token"),
    Signature(INVALID_CALL, "output", WORDING, r"tool call validation failed"),
    Signature(UNREADABLE, None, WORDING,
        r"pars\w+ (?:of )?(?:the )?(?:tool.?call|input at|function.?call|output)"
        r"|tool.?call pars\w+ (?:fail|err)"
        r"|Failed to parse JSON part|extract\w* tool call|unparsed|XML syntax|HarmonyError|message header"
        r"|Invalid JSON: (?s:.*)json_invalid|output .{0,30}does not match the expected"
        r"|(?:malformed|incomplete) \w* ?tool.?call"
        r"|tool_use_failed|failed to call a function"),

    Signature("template_raised", "prompt", "Jinja",
        r"jinja2\.exceptions|\bTemplate(?:Syntax)?Error\b|\bUndefinedError\b"),
    Signature("template_raised", "prompt", "llama.cpp",
        r"Jinja Exception|raise_exception|at (?:row|line) \d+, column \d+(?::| in source)"
        r"|while executing \w+ at line"),
    Signature("template_raised", "prompt", WORDING, "|".join((
        r"jinja|minja|template|\{%|at row \d+, column \d+",
        # What Jinja and its ports raise.
        r"parameter '\w+' was not provided|is undefined|object'? has no (?:attribute|element)",
        r"unsupported operand type|(?:string|list) indices must be|unhashable type|can only concatenate",
        r"item pairs from a mapping|NoneType.{0,40}(?:iterable|subscriptable|no len)|not JSON serializable",
        r"expected str instance|unknown (?:\(built-in\) )?(?:test|method|argument \w+ for function)",
        r"(?<!content )(?<!safety )\bfilter\b|no test named|is not callable: null",
        # What publishers' templates and encoders raise.
        r"roles must alternate|(?:unexpected|unknown|unsupported|invalid) (?:message )?role",
        r"only \w+(?:,? (?:and )?\w+)* roles are supported|role not supported|expected role .{0,30}after",
        r"unexpected (?:item|content) type|you have passed a message|system message must be",
        r"no user query found|only supports single tool|cannot pass both",
        r"must have (?:either )?(?:a string|content)|does not support tools",
    ))),
    REFUSED,
)
# fmt: on

_PATTERNS = {one: any_of(one.pattern) for one in (UNAVAILABLE, *SIGNATURES)}
_NEVER_RAN = (
    401,
    402,
    403,
    404,
    405,
    413,
)  # refused at the door: the key, the model's name, the size
_BUSY = (408, 429, 504, 529)
_FROM_A_GATEWAY = (502, 503)  # it may pass on the engine's own message
_BAD_REQUEST = (400, 422)
_WORDS_OF_A_STATUS = 3  # as in "400 Bad Request"


def signature_of(error: ServerError, names: Iterable[str] = ()) -> Signature | None:
    """`names` are the model's and the tools', which a message may repeat and which mean nothing."""
    if error.fits_no_parser:
        return PARSER_MISSING
    message = error.message[:4000]
    for name in names:
        if not name.isalpha():
            message = message.replace(name, " ")
    found = next((one for one in SIGNATURES if _PATTERNS[one].search(message)), None)
    if error.status in _NEVER_RAN:
        return found if found and found.is_exact else REFUSED
    if error.status in _BUSY or _PATTERNS[UNAVAILABLE].search(message):
        return UNAVAILABLE
    if error.status in _FROM_A_GATEWAY:
        return found if found and (found.is_exact or found.kind == UNREADABLE) else UNAVAILABLE
    # Templates, grammars and missing parsers give 400 too, so a bare status says nothing.
    gives_a_reason = error.status in _BAD_REQUEST and len(message.split()) > _WORDS_OF_A_STATUS
    return found or (REFUSED if gives_a_reason else None)


def concerns_content(error: ServerError, signature: Signature | None) -> bool:
    """Whether the error can be about the request's tools or messages."""
    is_other_trouble = signature is not None and signature.kind in (
        "unavailable",
        "too_long",
        "no_parser",
    )
    return error.status not in _NEVER_RAN and not is_other_trouble
