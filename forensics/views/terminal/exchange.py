"""What `forensics show` prints."""

from rich.text import Text

from forensics.views.exchange_view import ExchangeView
from forensics.views.terminal.console import coloured, console, labelled, marked, say
from forensics.views.text import fix_title, shown


def print_exchange(view: ExchangeView) -> None:
    out, verdict = console(), view.verdict
    name = shown(verdict["id"]) or f"#{verdict['exchange']}"
    place = f" on {shown(verdict['deployment'])}: "
    say(out, Text.assemble((name, "bold"), place, (verdict["outcome"], "bold")))
    if verdict["cause"] != "none":
        how = f" ({verdict['mechanism']}, {verdict['confidence']})"
        say(out, Text.assemble("Cause: ", coloured(verdict["cause"]), how))
    for step in view.steps:
        title = Text.assemble("\n", (step.title, "bold"), (f"  {step.note}", "dim"))
        if step.failing:
            title.append("  ← the fault is here", "bold red")
        say(out, title)
        for line in marked(step.pieces, out).split("\n") if step.pieces else ():
            say(out, line, 2)
    out.print()
    lines = [
        *(("Evidence", one["text"]) for one in verdict["evidence"]),
        *(("Warning", one) for one in verdict["warnings"]),
        (fix_title(verdict["remedy"]), verdict["fix"]),
        ("Also", ", ".join(verdict["also"])),
        ("Unchecked", ", ".join(verdict["unchecked"])),
        ("Analyst's note", verdict["note"]),
    ]
    for label, text in lines:
        if text:
            say(out, labelled(label, text))
