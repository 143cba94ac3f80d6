"""Access lines, paired with the exchanges that another log has of the same requests.

An access line has a status and a time, and no id or text. So a pair means only that the request is
counted once, and that it gets the server's set-up and the warning of that moment.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from math import inf

from msgspec import Struct

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.readers.log_entry import as_object, note, present
from forensics.readers.merge_records import joined
from forensics.readers.server_logs.access_lines import ACCESS
from forensics.readers.server_logs.bodies_by_content import best_body
from forensics.readers.server_logs.server_log import Open
from forensics.servers.profiles import signed_by
from forensics.store.database import Connection, rows

_SLACK, _EXACT_SLACK = 10, 2  # seconds; the second where a line says how long its request took
_LONGEST_FOR_ZONE = 120  # a line that may be from any time for longer would fit any zone
_LAST_LINE = 600  # how long after the log's last time a line without one may have been written
# How long before its access line a request may have begun: most do within the first.
_DURATIONS = (30, 900)
_ZONES = sorted(range(-14 * 3600, 14 * 3600 + 1, 900), key=abs)
_SAMPLE, _NEAREST, _MOST = 500, 256, 0.8
_MOST_RETRIES = 2  # as in the openai package
_SERVER = ("engine", "engine_version", "tool_parser", "model")
_BY_TIME = "The server's access line was joined by status and time, not by id (inferred)."
_PARSER_RAISED = "The server's tool parser reported an error at about this time (inferred)."
# SGLang may write its requests to other files than its access lines.
_EXCHANGES = f"""
    WITH logs AS (
        SELECT exchange, min(file) FILTER (ends_with(kind, '{ACCESS}')) AS access_file,
            min(file) AS file, min(line) AS line, list(DISTINCT kind) AS kinds
        FROM origins GROUP BY ALL
    )
    SELECT exchange, access_file, file, epoch(timestamp) AS time, engine, engine_version, tool_parser,
        model, asked, finish_reason, prompt_tokens + completion_tokens AS tokens,
        exchange IN (SELECT key FROM fresh) AS is_fresh,
        json_extract_string(rest, ['$.error.status', '$.capture', '$.response.system_fingerprint',
            '$.response.model']) AS more
    FROM exchange_rows JOIN logs USING (exchange) JOIN deployments USING (deployment_key)
    WHERE CASE WHEN access_file IS NULL
        THEN (holds.response OR holds.error OR holds.raw_output)
            AND NOT list_has_any(kinds, ['vllm', 'llama.cpp'])
        ELSE len(list_filter(kinds, lambda k: k <> 'body')) = 1 AND NOT holds.response END
    ORDER BY time, line, exchange
"""


class _Request(Struct, frozen=True):
    key: int
    status: int
    start: float  # a line's request was under way at some time from `start` to `end`
    end: float
    row: Json
    capture: Json


def pairs_with_access_lines(connection: Connection) -> list[tuple[int, int]]:
    """Each is an exchange of another log, and then its access line."""
    logs: dict[str | None, list[_Request]] = defaultdict(list)
    for row in rows(connection, _EXCHANGES):
        logs[row["access_file"]].append(_request(row))
    others = logs.pop(None, [])
    pairs: list[tuple[int, int]] = []
    for lines in logs.values():
        servers: dict[tuple[str, ...], list[_Request]] = defaultdict(list)
        for line in _with_ends(lines):
            servers[tuple(line.row[key] for key in _SERVER)].append(line)
        for own in servers.values():
            taken = {key for key, _ in pairs}
            free = [one for one in others if one.key not in taken and _may_serve(own[0], one)]
            if all(line.status != 200 for line in own):
                free = _away_from_successes(free)
            pairs += [
                (other.key, line.key)
                for other, line in _pairs(own, free)
                if other.row["is_fresh"] or line.row["is_fresh"]
            ]
    return pairs


def _request(row: Json) -> _Request:
    status, capture = row["more"][0] or "", as_object(row["more"][1])
    start = -inf if row["time"] is None else row["time"]
    code = int(status) if status.isdecimal() and int(status) >= 400 else 200
    return _Request(row["exchange"], code, start, start + capture.get("seconds", 0), row, capture)


def _with_ends(lines: list[_Request]) -> Iterator[_Request]:
    """vLLM's access lines have no time of their own: they lie between two lines that do."""
    times = sorted({line.start for line in lines})
    for line in lines:
        later = bisect_right(times, line.start)
        if line.start == -inf:
            yield replace(line, end=inf)
        elif line.row["engine"] == "vllm":
            yield replace(line, end=times[later] if later < len(times) else line.start + _LAST_LINE)
        else:
            yield line


def _signed_by(one: _Request) -> str | None:
    """vLLM's lines are joined by id, or by their number."""
    engine = signed_by(one.row["more"][2] or "").get("engine")
    return None if engine == "vllm" else engine


def _may_serve(line: _Request, other: _Request) -> bool:
    """Nothing that the two logs say about the server differs."""
    ours, theirs = line.row, other.row
    is_sure = theirs["engine_version"] or theirs["tool_parser"] or theirs["engine"] == "ollama"
    if (_signed_by(other) or (is_sure and theirs["engine"]) or ours["engine"]) != ours["engine"]:
        return False
    if any(ours[key] and theirs[key] and ours[key] != theirs[key] for key in _SERVER[1:3]):
        return False
    if ours["engine"] != "vllm":  # the others answer to any name, or do not log it
        return True
    served, asked = (
        {str(name).lower().rstrip("/").rpartition("/")[2] for name in names if name}
        for names in (
            (ours["model"], *line.capture.get("served_as", ())),
            (theirs["model"], theirs["more"][3]),
        )
    )
    return not served or not asked or other.status == 404 or not served.isdisjoint(asked)


def _away_from_successes(others: list[_Request]) -> list[_Request]:
    """A client that was being served at the time did not talk to a server that served nobody."""
    served: dict[str, list[float]] = defaultdict(list)
    for one in others:
        if one.status == 200:
            served[one.row["file"]].append(one.start)

    def is_away(one: _Request) -> bool:
        times, near = served[one.row["file"]], _DURATIONS[0]
        return bisect_left(times, one.start - near) == bisect_right(times, one.start + near)

    return list(filter(is_away, others))


def _pairs(lines: list[_Request], others: list[_Request]) -> Iterator[tuple[_Request, _Request]]:
    timed = [one for one in others if one.start > -inf]
    if lines[0].start == -inf or not timed:
        # With no clock to compare, the logs must agree in number, or the responses name the engine.
        if len(lines) == len(others) or any(map(_signed_by, others)):
            yield from _in_order(lines, others)
        return
    zone = _zone(lines, timed)
    waiting: dict[int, list[_Request]] = defaultdict(list)
    for one in timed:
        waiting[one.status].append(one)
    # A line with a warning chooses first, since it matters which exchange gets it.
    left = sorted(lines, key=lambda line: not _has_warning(line))
    refused: dict[int, list[_Request]] = defaultdict(list)
    for duration in _DURATIONS:
        unpaired = []
        for line in left:
            # A refusal takes no time, and no request began long before this server's first.
            longest = min(duration, line.start - lines[0].start + _DURATIONS[0])
            longest = _DURATIONS[0] if 400 <= line.status < 500 else longest
            if other := _take(line, waiting[line.status], zone, longest):
                yield other, line
                if line.status >= 400:
                    insort(refused[line.status], other, key=lambda one: one.start)
            else:
                unpaired.append(line)
        left = unpaired
    for status, errors in refused.items():
        yield from _retries([line for line in left if line.status == status], errors, zone)


def _retries(
    lines: list[_Request], errors: list[_Request], zone: int
) -> Iterator[tuple[_Request, _Request]]:
    """A client logs only its last try. Spare lines are its others, if every error has as many."""
    waiting = sorted(errors * (_MOST_RETRIES + 1), key=lambda one: one.start)
    found = [(_take(line, waiting, zone, _DURATIONS[0]), line) for line in lines]
    near = [(other, line) for other, line in found if other]
    tries, rest = divmod(len(near), len(errors))
    if not rest and tries <= _MOST_RETRIES:
        for number, (_, line) in enumerate(near):
            yield errors[number // tries], line


def _in_order(lines: list[_Request], others: list[_Request]) -> Iterator[tuple[_Request, _Request]]:
    for status in {line.status for line in lines}:
        ours, theirs = ([one for one in side if one.status == status] for side in (lines, others))
        for line, other in zip(ours, theirs, strict=False):
            if _could_overflow(line, other):
                yield other, line


def _window(line: _Request, zone: int, duration: float) -> tuple[float, float]:
    if "seconds" in line.capture:
        return line.start - _EXACT_SLACK, line.end + _EXACT_SLACK
    return line.start + zone - duration, line.end + zone + _SLACK


def _zone(lines: list[_Request], others: list[_Request]) -> int:
    """Most logs give no time zone. Another than UTC must fit most of the traffic, and fit better."""
    sample = others[:: max(1, len(others) // _SAMPLE)]
    starts = [line.start for line in lines]

    def fitting(zone: int) -> int:
        found = 0
        for one in sample:
            at = bisect_right(starts, one.start - zone)
            near = (line for line in lines[max(0, at - 4) : at + 4] if line.status == one.status)
            windows = (_window(line, zone, _DURATIONS[0]) for line in near)
            found += any(a <= one.start <= min(z, a + _LONGEST_FOR_ZONE) for a, z in windows)
        return found

    if lines[0].row["engine"] == "ollama":
        return 0
    best = max(_ZONES, key=fitting)
    return best if fitting(best) >= _MOST * min(len(sample), len(lines)) else 0


def _take(line: _Request, waiting: list[_Request], zone: int, duration: float) -> _Request | None:
    first, last = _window(line, zone, duration)
    low = bisect_left(waiting, first, key=lambda one: one.start)
    high = bisect_right(waiting, last, key=lambda one: one.start)
    is_choosy = _has_warning(line) or "seconds" in line.capture
    near = range(max(low, high - _NEAREST), high) if is_choosy else range(low, high)[:1]

    def misfit(index: int) -> tuple[bool, float]:
        other = waiting[index]
        has_calls = "parser_error" in line.capture and other.row["finish_reason"] == "tool_calls"
        times = (line.start, line.end) if "seconds" in line.capture else (line.start,)
        return has_calls, min(abs(other.start - zone - time) for time in times)

    fitting = [index for index in near if _could_be(line, waiting[index])]
    return waiting.pop(min(fitting, key=misfit)) if fitting else None


def _has_warning(line: _Request) -> bool:
    return "parser_error" in line.capture or "overflow" in line.capture


def _could_be(line: _Request, other: _Request) -> bool:
    asked = line.row["asked"], other.row["asked"]
    return (None in asked or asked[0] == asked[1]) and _could_overflow(line, other)


def _could_overflow(line: _Request, other: _Request) -> bool:
    """A prompt that was cut to a length is counted at that length."""
    overflow = as_object(line.capture.get("overflow"))
    least = overflow.get("kept") or (line.row["engine"] != "ollama" and overflow.get("context"))
    return not least or not other.row["tokens"] or other.row["tokens"] >= least * _MOST


def with_access_line(record: Json, line: Json) -> Json:
    """The pair may be wrong, so nothing is taken from the line that the record speaks against."""
    if record.get("response"):
        line = {key: value for key, value in line.items() if key != "error"}
    if not best_body([Open(0, {"request": record.get("request") or {}})], line.get("prompt")):
        line = {key: value for key, value in line.items() if key != "prompt"}
    whole = joined([record, line])
    whole["deployment"] |= present(model=line["deployment"].get("model"))
    if context := line["capture"].get("context"):
        whole["deployment"] = {"max_model_len": context} | whole["deployment"]
    note(whole, "notes", _BY_TIME)
    if "parser_error" in line["capture"]:
        note(whole, "notes", _PARSER_RAISED)
    return whole
