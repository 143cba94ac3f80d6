"""Words by which a user asks for something that would otherwise look like a failure.

They may only silence an alarm. Each such alarm also needs a sign that does not depend on language.
"""

from forensics.domain.wordings import any_of

# As words: not in "config.json" or "me@example.org".
ASKS_FOR_JSON = any_of(r"(?<![A-Za-z0-9_./])json(?![A-Za-z0-9_])")
ASKS_FOR_TEXT = any_of(
    ASKS_FOR_JSON.pattern,
    r"(?<![\w.@/])(?:examples?|explain|describe|document\w*|docs|syntax|snippet|sample)\b(?![./]\w)",
    r"\b(?:looks? like|show (?:me )?(?:how|what)|would you (?:write|call))\b",
    r"(?:\bwithout|\bnot|n't|\bnever) (?:\w+ )?(?:call|mak|run|execut|invok)",
    r"\b(?:beispiel|ejemplo|exemple|exemplo|esempio|voorbeeld|przykład|příklad|örne[kğ]|contoh)",
    r"\b(?:erklär|expli[cq]|spieg|пример|приклад|объясн|ví dụ)",
    "示例|例子|举例|范例|範例|解释|の例|例を|サンプル|説明|예시|예제|설명|مثال|उदाहरण|ตัวอย่าง",
)
ASKS_FOR_REPEATS = any_of(
    r"\b(?:twice|two|three|four|five|both|again|another|repeat|times|each|pair)\b",
    r"\b(?:\w*mal|zwei|veces|dos|fois|deux|vezes|duas|volte|keer|razy|kez|kali|lần|раза?|дважды)\b",
    r"\d ?[x×]\b|[x×] ?\d|[两兩二三再\d](?:次|遍|回|度)|번|مرتين|مرات|बार|ครั้ง",
)
