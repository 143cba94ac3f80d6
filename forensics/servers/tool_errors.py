"""What the wording of a tool's error suggests. The structure of the call always comes first."""

import re

from forensics.domain.wordings import any_of


def _any_of(*patterns: str) -> re.Pattern[str]:
    return any_of(*patterns, flags=re.MULTILINE)


# Before a path, or before the gap that `own_words` leaves for one.
_NOT_OPENED = r"(?:failed to|cannot|could not|unable to) open (?:file )?\W?(?:[\w.~-]*[/\\]| )"
# An HTTP status or a system's error code, which mean the same in every language.
OUTAGE_CODE = _any_of(
    r"(?<![\w.$-])(?:50[0-4]|52\d|429|40[13])(?![\w.-]\w)(?!\w)",
    r"\bE(?:CONN\w+|TIMEDOUT|NOSPC|HOSTUNREACH)\b",
)
OUTAGE_WORDS = _any_of(
    r"internal (?:server )?error|bad gateway|time[sd]?.?out|deadline exceeded|rate.?limit",
    r"too many requests|quota|overload|unavailable|unreachable|connection|try again (?:later|in)",
    r"temporar|maintenance|unauthori[sz]ed|permission|expired (?:token|key)|api.?key",
    r"(?<!_)forbidden(?! (?!for|by|to)[a-z])",
    r"(?:token|key|session)\b.{0,30}(?:expired|revoked)",
    r"credential|authentication|no space left|deadlock|\bSSL|\bTLS\b",
    r"certificate[ _](?:verif|error|(?:has |is )?(?:expired|not (?:valid|trusted)))|(?:signed|issuer) certificate",
    r"internal_error|\b(?:stream|network) error|name resolution|no such host|\bENOTFOUND|socket hang up",
    r"(?:request|fetch) failed\W*$|unexpected EOF$|\bproxy ?error|too many redirects",
    r"disk (?:image|I/O|is full)|(?:database|index|disk) (?:\w+ ){0,2}corrupt",
)
ACCESS_DENIED = _any_of(r"\b40[13]\b|unauthori[sz]ed|forbidden|permission")
ABOUT_A_VALUE = _any_of(
    r"not (?:found|exist|occur|match|known|valid|recogni)|n't (?:exist|find|match)|cannot find",
    r"\bno\b|unknown|invalid|unsupported|must|expected|ENOENT|KeyError|\b(?:400|404|422)\b",
    _NOT_OPENED,
)
NOTHING_FOUND = _any_of(r"\bno (?:data|results?|records?|matches|items)\b")
NOT_FOUND = _any_of(
    r"no such|ENOENT|not.found|(?:not|n't) exist|cannot find|\bno [\w ]{1,30} found", _NOT_OPENED
)
# The call may be right, and the tool will not do it now, or for this user.
ABOUT_THE_STATE = _any_of(
    r"\balready\b|\bya\b|déjà|bereits|已|not (?:enabled|enough|eligible|active)|disabled|\bcurrently\b",
    r"log(?:ged)? ?in\b|authenticat|\bfirst\b|\bbefore\b|cannot be \w+ed\b",
    r"insufficient|sold out|(?:of|in|sin) stock\b|expired|locked|closed",
)
DENIED = _any_of(r"denied|blocked|\brefus|\breject|(?:is|are) not allowed|violat|\bpolicy")
BADLY_WRITTEN = _any_of(
    r"invalid|malformed|unsupported|not (?:supported|recogni|valid)|incorrect|\bwrong\b|inv[aá]lid|ungültig",
    r"(?:not|n't) (?:match|parse|be parsed|a valid)|\bformat\b|syntax|bad(?:ly)?.?formed",
    r"\bexpected .{1,80}\bgot\b|choose (?:one of|from)|(?:provide|use) only\b|forbidden (?:\w+ )?character",
    r"(?:error|failed|unable|cannot|could not) (?:\w+ )?(?:evaluat|pars|compil)",
    r"ValueError(?!.{0,80}\bno(?:t| \w+) found)",
)
# What Python's and JavaScript's own conversions raise.
NOT_CONVERTED = _any_of(
    r"unconverted data|does not match format|invalid (?:literal|isoformat|date|time value)",
    r"(?:could not|cannot|can't|unable to) (?:convert|cast)",
)
NOT_A_CHOICE = _any_of(r"\bnot (?:\w+ )?(?:in|among|one of) (?:\w+ ){0,2}(?:choices|options)\b")
LISTS_CHOICES = _any_of(r"\b(?:valid|allowed|supported) \w+s(?: are)?:|must be one of")
BREAKS_A_RULE = _any_of(
    r"\b(?:should (?:not )?(?:be|have|match)|must|cannot be)\b|!=|mismatch|out of (?:range|bounds)",
    r"\b(?:beyond|exceeds?|overlaps?|at (?:most|least)|(?:small|larg|great|long)er than|(?:less|more) than)\b",
    r"(?:does not|doesn't|do not) (?:add up|equal|match)|\btoo (?:long|short|large|small|many|few)\b",
)
# The path exists, and is of another kind than the tool takes.
WRONG_KIND_OF_PATH = _any_of(
    r"(?:is|not) a directory|is not a (?:regular )?file|\bE(?:ISDIR|NOTDIR|EXIST)\b|file (?:already )?exists",
    r"absolute path",
)
# How interpreters and shell tools refuse the very text that they were given to run.
BAD_PROGRAM = _any_of(
    r"<(?:string|stdin)>\W+line \d+(?s:(?!File \W).){0,3000}?\b(?:Syntax|Indentation)Error",
    r"(?<!\.)sh: (?:-c: |eval: )?(?:line )?\d+: (?:syntax error|unexpected EOF)",
    r"\bsed: -e expression|\bawk: .{0,40}syntax error|\bgrep: (?:unmatched|invalid|trailing)",
    r"(?<!\.)\bsh: .{0,40}(?:bad substitution|parse error|unmatched)",
    r"\bjq: \d+ compile error|\bregex parse error|^sed: \d+: ",
    # PowerShell reports a fault in a script file, and a virus scanner's block, in the same way.
    r"\A(?!(?s:.*)(?:\.psm?1:\d|MaliciousContent))(?s:.*)CategoryInfo +: ParserError",
)
BAD_QUERY = _any_of(
    r"(?:binder|parser|catalog) error|syntax error (?:at|near|in)|near .{1,60}: syntax error|SQL syntax",
    r"SQLSTATE\W+42(?!501)",  # the standard's class for faults of the text, less one for access
    r"no such (?:column|table|function)|(?:unknown|ambiguous) column|invalid (?:identifier|column)",
    r"(?:column|table|relation|function) \S+ (?:does not exist|not found)|in the GROUP BY clause",
)
NO_TEXT_TO_REPLACE = _any_of(
    r"(?:to replace|old_?(?:str|text)\w*|exact text|search (?:block|text))"
    r".{0,80}(?:not (?:found|appear|unique)|no match|must match exactly)",
    r"(?:could not|couldn't|failed to) find .{0,30}(?:text|string|old_?str|lines)|no replacement was performed",
    r"(?:anchors?|hunks?) (?:do|does)(?: not|n't) match",
    r"(?:found \d+|multiple) (?:matches|occurrences) of|patch (?:does not|failed to) apply",
    r"(?:old|new)_?(?:str|text)\w*.{0,40}(?:the same|identical|be different)|no changes (?:made|to make)",
)
# An exception or a crash, where a refusal has only words.
CRASHED = re.compile(
    r"\w(?<!Value)(?<!Tool)(?<!\bis)(?:Error|Exception)\b|Traceback|NoneType|\bnull\b"
    r"|of undefined|undefined is|panic|object has no|instances of|index out of range|\bdtype="
    r"|is not a function|object is not |name '\w+' is not defined"
)
# A tool that does not check its arguments crashes on them in these ways.
USES_A_MISSING_VALUE = _any_of(r"undefined is not|of undefined|'NoneType' object")
TEXT_FOR_A_NUMBER = _any_of(r"'(?:int|float)' and 'str'|'str' and '(?:int|float)'")
# Something that the tool itself needs is not there.
NOT_INSTALLED = _any_of(
    r"no module named|cannot find (?:module|package)|\bnot (?:installed|configured|initiali[sz]ed)",
    r"\bdependency\b.{0,40}(?:required|missing)|missing.{0,20}dependenc|environment variable",
    r"executable (?:doesn't exist|does not exist|not found)",
)
UNEXPECTED_KEYWORD = _any_of(r"""unexpected keyword argument \\?['"`](\w+)""")
ABOUT_THE_RESULT = _any_of(
    r"(?:output|response|result|return value) ?(?:validation|schema)",
    r"(?:invalid|unexpected|malformed) (?:\w+ )?response\b",
    r"validation errors? for \S*(?:Output|Result|Response)\b|structured content",
)
WRONG_SIGNATURE = _any_of(
    r"unexpected keyword|required (?:positional|keyword|argument|parameter|property)",
    r"(?:is|field|are) required|validation (?:error|fail)|not permitted|cannot unmarshal",
    r"does not (?:accept|take) .{0,40}(?:parameter|argument)|mutually exclusive",
    r"TypeError.{0,120}argument|invalid (?:arguments|params|parameters)\b",
    r"(?:unknown|unrecogni[sz]ed|unexpected|missing|extra|unsupported) (?:required )?"
    r"(?:field|param|arg|key|input|propert)",
    r"invalid_type|missing \S+ (?:param|arg|field)|error validating|(?:is a required|additional) propert",
    r"(?:must be|expected|should be)(?: of type)?(?: an?)?(?: valid)?"
    r" '?(?:int|str|num|bool|list|arr|obj)",
    r"(?:provide|specify|requires) (?:either|(?:at least|exactly|only) one)|(?:must|should) (?:provide|specify)",
    r"\b(?:requires?|needs|missing) (?:an? |the )?\W?(?-i:[a-z]+_\w+)\b(?!\W? (?:permission|scope|role))",
)
# By itself, it may be about what a value says, which no schema can declare.
VALIDATION_FAILED = _any_of("validation fail")
# What is at work, and the one word for what it lacks.
LACKS_A_THING = _any_of(r"([\w-]+)\W? (?:requires|needs) (?:an?|the) \W?(\w+)\W*(?:$|[.(])")
NO_SUCH_TOOL = _any_of(
    r"(?:tool|function|name(?= '))(?: (\S+))? (?:not found|does not exist|is not (?:registered|defined|available))",
    r"(\S+) is not a valid (?:tool|function)",
)
UNKNOWN_TOOL = _any_of(r"(?:unknown|no such|invalid) (?:tool|function|action)(?! call)(.{0,60})")
ABOUT_THE_TOOLS = _any_of(r"\A.{0,80}\b(?:tool|function|action)s?\b")
STILL_RUNNING = _any_of(
    r"try again|retry|busy|queued|pending|running|in.progress|not ready|waiting|processing",
    r"timed.?out",
)
INVITES_A_RETRY = _any_of(
    r"error|fail|time.?out|try again|retry|busy|queued|pending|running|in progress|\b5\d\d\b"
)

# How a report of an error starts. "Failed logins: 0" and the lines of a fetched log are data.
REPORTS_AN_ERROR = re.compile(
    r"""\s*(?: <\w*error> | \[error\] | (?:error|exception|failed) (?: \s*(?:[:!.(]|-\s|$) | [ ]\d{3}\b )
             | (?-i:[Ee]rror)[ ](?:\w+ing|while|when|in|from|code|occurred)\b | failed[ ](?:to|with)\b
             | (?:[a-z_]+[ ]){1,3}(?:error (?: [ ](?:-?\d+|\[\w+\]) )? | failed) : | an[ ]error[ ]occurred
             | (?:\S+[ ]){1,4}execution[ ]failed | [a-z]+_\w+[ ]failed\b | \#+[ ](?:\w+[ ])?(?:failed|error)\n
             | traceback[ ]\(most | File[ ]"< | [\w.]+(?:Error|Exception): | (?:access|permission)[ ]denied
             | (?:HTTP[ ])?[45]\d\d[ :]+(?=[A-Za-z]{2}).{0,40}
               (?:error|found|unavailable|busy|gateway|time|request|forbidden|unauthori) )""",
    re.IGNORECASE | re.VERBOSE,
)
_COMPLAINS = _any_of(
    r"not found|does not exist|no such|\b(?:invalid|incorrect|unsupported|missing|failed|timed out)\b",
    r"is required|must be|unknown (?:tool|function|action)|\b(?:exception|cannot|could not|unable to)\b",
)
# A line of a shell tool's own, before or after what the program printed.
# For speed, the functions below try these two only on a text with "command", "exit" or "return".
OUT_OF_TIME = _any_of(
    r"^\W{0,2}(?:error: )?(?:the )?command timed out after \d",
    r"^shell tool terminated command after exceeding timeout",
)
_EXIT_CODE = _any_of(r"(?:<returncode>|(?:exit(?:ed with)?|return) (?:code|status):? )-?[1-9]")
_ONE_SENTENCE, _LAST_LINES = 250, 500  # characters

_QUOTED = re.compile(r"input_value=.*|```.*|(?<![:{,] )(?<![:{,])(?<!^)(['`])[^'`]{12,}\1", re.S)
_OWN_LENGTH = 300


def has_an_exit_code(result: str) -> bool:
    """Other than 0."""
    ends = f"{result[:150]}\n{result[-100:]}".lower()
    return ("exit" in ends or "return" in ends) and bool(_EXIT_CODE.search(ends))


def may_report_an_error(result: str, is_cleared: bool) -> bool:
    """`is_cleared` if the log says that it is none. That says only that the tool did not raise."""
    if 'File "<' in result or has_an_exit_code(result):
        return True
    end = result[-_LAST_LINES:].lower()
    if NO_TEXT_TO_REPLACE.match(result) or ("command" in end and OUT_OF_TIME.search(end)):
        return True
    is_a_sentence = len(result) < _ONE_SENTENCE and result.strip().count("\n") < 2
    if is_cleared:
        return is_a_sentence and bool(REPORTS_AN_ERROR.match(result))
    is_a_complaint = (
        is_a_sentence and not result.startswith(("{", "[")) and _COMPLAINS.search(result)
    )
    return bool(is_a_complaint or REPORTS_AN_ERROR.match(result))


def own_words(error: str, given: list[str]) -> str:
    """The start of an error, less what it quotes and the texts that the call has `given`."""
    for text in given:
        error = error.replace(text, " ") if len(text) > 8 else error
    return _QUOTED.sub(" ", error[: 4 * _OWN_LENGTH])[:_OWN_LENGTH]


def is_short_error(result: str) -> bool:
    """A long one may list the values that are allowed."""
    return len(result) < 120 and "error" in result[:20].lower()
