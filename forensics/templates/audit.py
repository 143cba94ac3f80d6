"""A request held against its prompt: what was lost or mangled on the way."""

import json
import re
from collections.abc import Iterator

from forensics.domain.exchange import Call, Request
from forensics.domain.messages import earlier_calls, reasoning_of, said_by, text_of
from forensics.domain.quoting import as_json, code, count, listed, quote
from forensics.formats.reading import END_OF_TURN
from forensics.schemas.tools import Tool, Toolset
from forensics.templates.flaw import Flaw

_BOS = re.compile(
    r"\s*(<\|begin_of_text\|>|<bos>|<s>|<｜begin▁of▁sentence｜>|<\|startoftext\|>|\[gMASK\]<sop>)\s*\1"
)
_NONE = re.compile(r"None(?<![\w ,:(=\[]None)(?![\w ,.])|None(?<=[>\n]None)")
_PARTS_REPR = re.compile(r"\[\{'(?:type': 'text'|text': )")
_TURN_ENDS = tuple(token for token in END_OF_TURN if token not in ("<|observation|>", "</s>"))


def audit(request: Request, prompt: str, tools: Toolset | None) -> tuple[Flaw, ...]:
    return tuple(_Audit(request, prompt, tools).flaws())


def shows(prompt: str, text: str) -> bool:
    """Whether the prompt holds `text`, as it is or as a JSON string would."""
    return text in prompt or as_json(text)[1:-1] in prompt or json.dumps(text)[1:-1] in prompt


class _Audit:
    def __init__(self, request: Request, prompt: str, tools: Toolset | None) -> None:
        self.request, self.prompt, self.tools = request, prompt, tools
        self.texts = [text_of(message.get("content")) for message in request.messages]
        self.said = "\n".join(self.texts)
        self.calls = list(earlier_calls(request.messages))

    def flaws(self) -> Iterator[Flaw]:
        yield from self._tools()
        yield from self._results()
        yield from self._calls()
        yield from self._instructions()
        yield from self._encoded_twice()
        yield from self._reprs()
        yield from self._generation_prompt()
        yield from self._thinking()
        if doubled := _BOS.match(self.prompt):
            yield Flaw("doubled_bos", f"starts with {code(doubled[1])} twice", doubled.span())

    def _in_request(self, text: str) -> bool:
        messages = self.request.messages
        elsewhere = [
            self.request.tools,
            [c.arguments for c in self.calls],
            list(map(reasoning_of, messages)),
        ]
        return text in self.said or text in as_json(elsewhere)

    def _tools(self) -> Iterator[Flaw]:
        if not self.tools or self.request.tool_choice == "none":
            return
        # Some engines render only the tool that `tool_choice` names.
        due = [t for t in self.tools.tools.values() if self.request.named_tool in (None, t.name)]
        missing = tuple(tool.name for tool in due if not self._declared(tool))
        if missing and len(missing) == len(due):
            yield Flaw(
                "tools_not_rendered",
                f"declares none of the request's {count(len(due), 'tool')}",
                None,
                missing,
            )
        elif absent := tuple(name for name in missing if name not in self.prompt):
            names = listed(
                [*map(code, absent[:4]), *[f"{len(absent) - 4} more"] * (len(absent) > 4)]
            )
            yield Flaw("tools_partly_rendered", f"does not declare {names}", None, absent)

    def _declared(self, tool: Tool) -> bool:
        description = tool.description.strip().partition("\n")[0][:40]
        if (
            len(description) > 8
            and shows(self.prompt, description)
            and description not in self.said
        ):
            return True
        # The name also stands in messages and earlier calls, which declare nothing.
        mentions = self.said.count(tool.name) + sum(call.name == tool.name for call in self.calls)
        if self.prompt.count(tool.name) > mentions:
            return True
        beside_schema = rf"{re.escape(tool.name)}(?s:.){{0,200}}?properties"
        return (
            bool(re.search(beside_schema, self.prompt))
            or re.sub(r"\W", "_", tool.name) != tool.name
            and (re.sub(r"\W", "_", tool.name) in self.prompt)
        )

    def _results(self) -> Iterator[Flaw]:
        results = [
            i for i, m in enumerate(self.request.messages) if m.get("role") in ("tool", "function")
        ]
        position, lost = 0, []
        for index in results:
            text = self.texts[index].strip()
            found = self.prompt.find(text[:200], position)
            if found >= 0:
                position = found
            elif self._is_lost(index):
                lost.append(text)
        if lost:
            sentence = (
                f"lacks {len(lost)} of the request's {count(len(results), 'tool result')}, such as"
                f" {quote(lost[-1])}"
            )
            yield Flaw("results_dropped", sentence, None, tuple(lost))

    def _is_lost(self, index: int) -> bool:
        """Templates may re-encode a message, so look for the words that only it has."""
        text = self.texts[index].strip()
        if shows(self.prompt, text[:200]):
            return False
        others = " ".join([*self.texts[:index], *self.texts[index + 1 :]])
        others += as_json([self.request.tools, [call.arguments for call in self.calls]])
        words = {word for word in re.findall(r"\w+(?:[.-]\w+)*", text[:2000]) if word not in others}
        if not words:
            # All its words stand elsewhere too, so none can be missed. Its values can.
            values = re.findall(r":\s*\"?([\w.-]{3,})", text[:2000])
            return bool(values) and all(self.prompt.count(v) < self.said.count(v) for v in values)
        return sum(not shows(self.prompt, word) for word in words) * 2 > len(words)

    def _calls(self) -> Iterator[Flaw]:
        lost = [
            name
            for name in dict.fromkeys(call.name for call in self.calls)
            if self._call_is_lost(name)
        ]
        if lost:
            named = listed(
                [code(n) if self.tools and n in self.tools else quote(n) for n in lost[:3]]
            )
            yield Flaw("calls_dropped", f"lacks the earlier call to {named}", None, tuple(lost))

    def _call_is_lost(self, name: str) -> bool:
        tool = self.tools.tools.get(name) if self.tools else None
        declarations = int(tool is not None and self._declared(tool))
        if self.prompt.count(name) > declarations + self.said.count(name):
            return False
        written = (as_json(c.arguments) for c in self.calls if c.name == name and c.arguments)
        return not any(text in self.prompt and text not in self.said for text in written)

    def _instructions(self) -> Iterator[Flaw]:
        for role in ("system", "developer", "user"):
            for index, message in enumerate(self.request.messages):
                text = self.texts[index].strip()
                if message.get("role") == role and len(text) > 15 and self._is_lost(index):
                    yield Flaw(
                        "message_dropped", f"lacks the {role} message {quote(text)}", None, (text,)
                    )
                    return

    def _encoded_twice(self) -> Iterator[Flaw]:
        if "{{" in self.prompt and (found := re.search(r'\{\{\s*"\w+":', self.prompt)):
            if not self._in_request(found[0]):
                yield Flaw(
                    "doubled_braces",
                    f"shows a call with doubled braces: {quote(found[0])}",
                    found.span(),
                )
        if '\\"' in self.prompt:
            for call in self.calls:
                if span := self._quoted_arguments(call):
                    shown = quote(self.prompt[span[0] : span[1]])
                    sentence = f"shows an earlier call's arguments as a quoted string: {shown}"
                    yield Flaw("arguments_encoded_twice", sentence, span)
                    return

    def _quoted_arguments(self, call: Call) -> tuple[int, int] | None:
        if not isinstance(call.arguments, dict) or not call.arguments:
            return None
        anchor = "|".join(re.escape(one) for one in (call.name, call.id) if one)
        key = re.escape(next(iter(call.arguments)))
        # Only markup may stand between the name and the arguments: a result is further on.
        between = r'(?:[^{}]{0,60}?)(?<!content": )(?<!<\|message\|>)'
        found = re.search(
            rf'(?:{anchor}){between}("\{{(?:\\n|\s)*\\"{key}\\"(?:[^"\\]|\\.)*+")', self.prompt
        )
        if not found or any(found[1] == as_json(text) for text in self.texts):
            return None
        return found.span(1)

    def _reprs(self) -> Iterator[Flaw]:
        found = _PARTS_REPR.search(self.prompt)
        if not found and any(m.get("content") is None for m in self.request.messages):
            found = _NONE.search(self.prompt)
        if found and not self._in_request(found[0]):
            sentence = (
                f"holds {code(found[0])}, a Python value printed as text, which is in no message"
            )
            yield Flaw("repr_in_prompt", sentence, found.span(), (found[0],))

    def _generation_prompt(self) -> Iterator[Flaw]:
        role = self.request.messages[-1].get("role") if self.request.messages else None
        if role not in ("user", "tool"):
            return
        tail, last = self.prompt.rstrip(), self.texts[-1].strip()
        if tail.endswith(_TURN_ENDS) or (role == "user" and len(last) > 8 and tail.endswith(last)):
            sentence = (
                f"ends with the {role}'s turn and opens none for the assistant: {quote(tail[-50:])}"
            )
            yield Flaw("no_generation_prompt", sentence, (max(0, len(tail) - 50), len(self.prompt)))

    def _thinking(self) -> Iterator[Flaw]:
        history = self.prompt.rstrip().removesuffix("<think>")
        if (
            "<think>" in history
            and "<think>" not in self.said
            and (self.calls or said_by(self.request.messages, "assistant"))
        ):
            # Instructions may mention the tag, so only what follows the first user message counts.
            first = next(iter(said_by(self.request.messages, "user")), "")
            start = max(0, history.find(first.strip()[:200]))
            if found := re.compile(r"<think>(?:(?!</think>).)*?(?=<think>|\Z)", re.S).search(
                history, start
            ):
                span = (found.start(), min(found.end(), found.start() + 80))
                yield Flaw(
                    "thinking_left_open",
                    "opens `<think>` in an earlier turn and never closes it",
                    span,
                )
        # Dropping the thinking of finished turns is by design; within a turn the model needs it.
        for message in reversed(self.request.messages):
            if message.get("role") == "user":
                break
            thought = reasoning_of(message).strip()
            if thought and not shows(self.prompt, thought[:80]):
                yield Flaw(
                    "thinking_stripped", f"lacks the thinking of the current turn: {quote(thought)}"
                )
                break
