"""The quick check of a prompt accepts calls between tags only where the thorough one would."""

import pytest
from builders.records import called, chatml, result, tool, user

from forensics.domain.exchange import Call
from forensics.domain.messages import turns_of
from forensics.formats.catalogue import BY_NAME, FORMATS
from forensics.formats.tag_calls import TagCalls
from forensics.readers.native_record import to_request
from forensics.templates.request_in_prompt import MessageCheck, end_of_verbatim

ARGUMENTS = {"order_id": "A-17", "copies": 3, "tags": ["gift", "fragile"]}
MESSAGES = [
    user("Send three copies of order A-17, as a gift."),
    called(("send", ARGUMENTS)),
    result("Order A-17 was sent in 3 copies: gift, fragile."),
]
TOOLS = [tool("send", order_id="string", copies="integer", tags="array")]
WITH_TAGS = [one.name for one in FORMATS if isinstance(one.syntax, TagCalls)]


def prompt_showing(name, arguments):
    syntax = BY_NAME[name].syntax
    return chatml(MESSAGES, TOOLS, lambda called, _: syntax.write([Call(called, arguments)]))


@pytest.mark.parametrize("name", ["qwen_xml", "glm", "minimax_m2", "dsml_v32"])
def test_a_sound_prompt_needs_no_thorough_check(name):
    prompt = prompt_showing(name, ARGUMENTS)
    assert end_of_verbatim(MESSAGES, prompt, 0) == prompt.rindex("<|im_end|>")
    request = to_request({"messages": MESSAGES, "tools": TOOLS})
    assert not list(MessageCheck(request, turns_of(request), prompt).flaws())


@pytest.mark.parametrize("name", WITH_TAGS)
@pytest.mark.parametrize(
    "shown",
    [
        ARGUMENTS | {"order_id": "A-170"},
        ARGUMENTS | {"order_id": ""},
        ARGUMENTS | {"copies": 30},
        ARGUMENTS | {"tags": ["gift"]},
        {"order_id": "A-17", "copies": 3},
        {"order_id": "A-17", "max_copies": 3, "tags": ["gift", "fragile"]},
        {"order_id": "A-17", "copies_left": 3, "tags": ["gift", "fragile"]},
    ],
)
def test_any_other_key_or_value_gets_the_thorough_check(name, shown):
    assert end_of_verbatim(MESSAGES, prompt_showing(name, shown), 0) is None
