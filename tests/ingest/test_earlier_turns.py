"""A turn is checked from where the turn before it ended. That never changes its verdict."""

import pytest
from builders.records import (
    called,
    chatml,
    hermes,
    qwen_xml,
    record,
    reply,
    result,
    served,
    tool,
    user,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import forensics
from forensics.attribution.judge import judge
from forensics.domain.earlier_turns import Conversations, Task
from forensics.readers.native_record import to_exchange

TOOLS = [tool("look_up", order="string", copies="integer")]
FORMATS = {
    hermes: served("Qwen2.5-7B-Instruct", parser="hermes"),
    qwen_xml: served("Qwen3-Coder-30B-A3B-Instruct", parser="qwen3_coder"),
}
TURNS = 4


def call(number):
    return "look_up", {"order": f"A-{number}", "copies": number}


def answer(number):
    return f"Order A-{number} left the warehouse on Tuesday. " * 20


def conversation(write, damage=lambda _turn, prompt: prompt, results=answer):
    messages, turns = [user("Where are my orders? " * 60)], []
    for number in range(TURNS):
        fields = {"raw_output": write(*call(number)), "response": reply(call(number), tokens=20)}
        prompt = damage(number, chatml(messages, TOOLS, write))
        turns.append(record(FORMATS[write], list(messages), TOOLS, prompt=prompt, **fields))
        messages += [called(call(number)), result(results(number))]
    return turns


def judged_together(turns, order):
    exchanges, conversations = list(map(to_exchange, turns)), Conversations()
    for exchange in exchanges:
        conversations.add(exchange.request)
    verdicts = {number: judge(exchanges[number]) for number in order}
    return [verdicts[number] for number in range(len(turns))]


CHANGES = [
    (answer(0).strip(), ""),
    (answer(1).strip(), "None"),
    ("A-0\n", "A-0 \n"),
    ('"A-1"', '"B-1"'),
    ("\n1\n", "\n12\n"),
    ("<|im_start|>tool", '{{"name": <|im_start|>tool'),
    ("<|im_start|>tool", "<think><|im_start|>tool"),
    ("<tools>", "[{'text': <tools>"),
]


@settings(max_examples=300, deadline=None)
@given(
    write=st.sampled_from(list(FORMATS)),
    change=st.sampled_from(CHANGES),
    damaged=st.sets(st.integers(0, TURNS - 1)),
    order=st.permutations(range(TURNS)),
)
def test_a_turn_gets_the_verdict_that_it_gets_alone(write, change, damaged, order):
    turns = conversation(write, lambda n, text: text.replace(*change, 1) if n in damaged else text)
    assert judged_together(turns, order) == [judge(to_exchange(one)) for one in turns]


@pytest.mark.parametrize("write", FORMATS)
def test_an_early_result_that_only_a_late_prompt_lacks_is_missed_by_no_load(write):
    def damage(number, prompt):
        return prompt.replace(answer(0).strip(), "") if number == 3 else prompt

    turns = conversation(write, damage)
    case = forensics.load(turns)
    stages = case.sql("SELECT stages.prompt AS prompt FROM verdicts ORDER BY exchange").prompt
    assert list(stages) == ["passed", "passed", "passed", "failed"]
    stored = case.sql("SELECT prompt FROM exchanges ORDER BY exchange").prompt
    assert list(stored) == [one["prompt"] for one in turns]


def test_a_broken_history_stays_broken_in_every_later_turn():
    turns = conversation(hermes, results=lambda n: "[object Object]" if n == 1 else answer(n))
    stages = [one.stages["request"] for one in judged_together(turns, range(TURNS))]
    assert stages == ["passed", "passed", "failed", "failed"]


def test_a_task_goes_on_only_where_the_messages_are_the_same():
    first, second, other = user("Hello."), called(call(0)), called(call(1))
    lists = [[first], [first, second], [first, other]]
    requests = [to_exchange({"request": {"messages": one}}).request for one in lists]
    conversations, task, seen = Conversations(), Task("new"), []
    for request in requests:
        conversations.add(request)
        seen.append(task.resume(request))
        task.finish(request, "begun")
    assert seen == [([first], "new"), ([second], "begun"), ([first, other], "new")]
