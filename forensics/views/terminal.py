"""The terminal. Logged text is never read as markup, and its escape codes are shown, not obeyed."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from forensics.analysis.summary import Summary, period
from forensics.domain.exchange import Json
from forensics.domain.finding import Finding
from forensics.domain.quoting import as_json
from forensics.templates.checkup import Checkup
from forensics.views.exchange_view import ExchangeView
from forensics.views.marking import Piece, diff_pieces
from forensics.views.text import COLOURS, fix_title, inert_cell, parts_of, remarks, shown, visible

IN_FULL, IN_BRIEF = 8, 30
_STYLES = {
    "marker": "cyan",
    "defect": "bold reverse red",
    "label": "dim",
    "gap": "dim italic",
    "removed": "bold green",
    "added": "bold red",
}


def console() -> Console:
    """In a pipe, lines are not wrapped, so that `grep` finds whole sentences."""
    width = min(Console().width, 110) if sys.stdout.isatty() else 100_000
    return Console(width=width, highlight=False, markup=False, emoji=False, force_jupyter=False)


def sentence(text: object, redact: bool = False, style: str = "") -> Text:
    styles = {"plain": "", "logged": "italic", "code": "cyan"}
    plain = not sys.stdout.isatty()
    parts = [
        (f"`{part}`" if plain and kind == "code" else part, styles[kind])
        for kind, part in parts_of(shown(text, redact))
    ]
    return Text.assemble(*parts, style=style)


def say(out: Console, text: Text, indent: int = 0) -> None:
    if out.is_terminal and indent:
        out.print(Padding(text, (0, 0, 0, indent), expand=False))
    else:
        out.print(Text(" " * indent) + text)


def _labelled(label: str, text: Text) -> Text:
    return Text.assemble((f"{label}: ", "dim"), text)


def print_summary(summary: Summary, redact: bool = False) -> None:
    out = console()
    say(out, Text(summary.scope + "\n", "dim"))
    say(out, sentence(summary.answer, style="bold"))
    say(out, sentence(summary.caveat))
    for decision in summary.decisions[:10]:
        say(
            out,
            Text.assemble("\n", shown(decision.model), ": ", (decision.choice, "bold underline")),
        )
        say(out, sentence(f"{decision.reason} {decision.next_step}"), 2)
    if summary.findings:
        say(out, Text("\nFindings", "bold"))
    # Beyond the first few, a finding is given in full only if it is the first of its cause.
    firsts = {finding.cause: finding.rank for finding in reversed(summary.findings)}
    for finding in summary.findings[:IN_BRIEF]:
        _print_finding(
            out, finding, redact, finding.rank <= IN_FULL or finding.rank in firsts.values()
        )
    if (more := len(summary.findings) - IN_BRIEF) > 0:
        say(out, Text(f"\n{more:,} smaller findings are in case.findings() and the report.", "dim"))
    if summary.warnings:
        say(out, Text("\nWarnings, which are not counted as failures", "bold"))
    for warning in summary.warnings[:5]:
        say(out, sentence(f"{warning['count']:,} × {warning['warning']}", redact), 2)
    if summary.gaps:
        say(out, Text("\nWhat this log lacks", "bold"))
    for gap in summary.gaps:
        say(
            out,
            sentence(
                f"{gap.what[0].upper()}{gap.what[1:]}, in {gap.missing:,} of {gap.total:,}."
                f" {gap.cost} {gap.advice}"
            ),
            2,
        )


def _print_finding(out: Console, finding: Finding, redact: bool, in_full: bool) -> None:
    gap = "\n" * (in_full or finding.rank == IN_FULL + 1)
    title = Text.assemble(
        f"{gap}{finding.rank:>2}. ",
        (finding.cause, f"bold {COLOURS[finding.cause]}"),
        " on ",
        (shown(finding.deployment), "bold"),
    )
    say(
        out,
        Text.assemble(
            title, f": {finding.rate}", (f"  {finding.mechanism}, {finding.confidence}", "dim")
        ),
    )
    if not in_full:
        return
    say(out, sentence(finding.diagnosis), 4)
    if finding.fix:
        say(out, _labelled(fix_title(finding.remedy), sentence(finding.fix, redact)), 4)
    say(
        out,
        _labelled(
            f"Example {shown(finding.example_id) or f'#{finding.examples[0]}'}",
            sentence(" ".join(finding.evidence), redact),
        ),
        4,
    )
    seen = (
        [f"Seen {period(finding.first_seen, finding.last_seen)}."]
        if finding.first_seen and finding.last_seen
        else []
    )
    others = [*remarks(finding), *seen]
    for line in filter(None, (*finding.patterns, " ".join(others))):
        say(out, sentence(line, style="dim"), 4)


def _pieces(pieces: Sequence[Piece], out: Console) -> Text:
    """Without colour, a defect stands between ⟦ and ⟧."""
    plain = not out.is_terminal or out.no_color
    text = Text.assemble(
        *(
            (f"⟦{part}⟧" if plain and kind == "defect" else part, _STYLES.get(kind, ""))
            for kind, part in pieces
        )
    )
    return Text(text.plain.replace("⟧⟦", "")) if plain else text


def print_exchange(view: ExchangeView) -> None:
    out, verdict = console(), view.verdict
    name = shown(verdict["id"]) or f"#{verdict['exchange']}"
    say(
        out,
        Text.assemble(
            (name, "bold"), f" on {shown(verdict['deployment'])}: ", (verdict["outcome"], "bold")
        ),
    )
    if verdict["cause"] != "none":
        cause = (verdict["cause"], f"bold {COLOURS[verdict['cause']]}")
        say(
            out,
            Text.assemble("Cause: ", cause, f" ({verdict['mechanism']}, {verdict['confidence']})"),
        )
    for step in view.steps:
        say(
            out,
            Text.assemble(
                "\n",
                (step.title, "bold"),
                (f"  {step.note}", "dim"),
                ("  ← the fault is here" * step.failing, "bold red"),
            ),
        )
        for line in _pieces(step.pieces, out).split("\n") if step.pieces else ():
            say(out, line, 2)
    out.print()
    lines = [("Evidence", one["text"]) for one in verdict["evidence"]] + [
        ("Warning", one) for one in verdict["warnings"]
    ]
    lines += [
        (fix_title(verdict["remedy"]), verdict["fix"]),
        ("Also", ", ".join(verdict["also"])),
        ("Unchecked", ", ".join(verdict["unchecked"])),
        ("Analyst's note", verdict.get("note")),
    ]
    for label, text in lines:
        if text:
            say(out, _labelled(label, sentence(text)))


def print_checkup(checkup: Checkup) -> None:
    out = console()
    if checkup.format:
        say(
            out,
            sentence(
                f"{checkup.template} teaches {checkup.format_title} (`{checkup.format}`).",
                style="bold",
            ),
        )
        for engine, parsers in (("vLLM", checkup.vllm), ("SGLang", checkup.sglang)):
            others = f" (also: {', '.join(parsers[1:])})" if parsers[1:] else ""
            say(
                out,
                sentence(
                    f"{engine}: `--tool-call-parser {parsers[0]}`{others}"
                    if parsers
                    else f"{engine}: no parser reads it"
                ),
                2,
            )
    else:
        say(
            out,
            sentence(
                f"{checkup.template} teaches no format of calls that we know, so no parser is known"
                " to read it.",
                style="bold",
            ),
        )
    if checkup.opens_thinking:
        say(
            out,
            sentence(
                "It opens thinking in the prompt, so the server needs a `--reasoning-parser`."
            ),
            2,
        )
    out.print()
    for check in checkup.checks:
        verdict = ("keeps ", "green") if check.kept else ("loses ", "bold red")
        say(
            out,
            Text.assemble(verdict, check.name, ": " * bool(check.detail), sentence(check.detail)),
            2,
        )
    if checkup.difference is not None:
        other = (
            ""
            if checkup.reference_format == checkup.format
            else f" The reference teaches `{checkup.reference_format}`."
        )
        say(
            out,
            sentence(
                f"\n{'Its prompt differs from' if checkup.difference else 'It renders the same prompt as'}"
                f" the reference.{other}",
                style="bold",
            ),
        )
        say(out, _pieces(diff_pieces(checkup.difference), out))


def _flat(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return " ".join(item["text"] for item in value) if "text" in value[0] else as_json(value)
    if isinstance(value, bool):
        return str(value).lower()
    return (
        ""
        if value is None
        else ", ".join(map(str, value))
        if isinstance(value, list)
        else str(value)
    )


def print_rows(rows: Iterable[Json], format: str, table_columns: Sequence[str]) -> None:
    """`table` shows some columns to a person; `jsonl` and `csv` give them all to a program."""
    if format == "jsonl":
        for row in rows:
            print(json.dumps(row, default=lambda time: time.isoformat() + "Z"))
    elif format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        for number, row in enumerate(rows):
            if not number:
                writer.writerow(row)
            writer.writerow(
                (
                    value
                    if isinstance(value, int | float) and not isinstance(value, bool)
                    else inert_cell(visible(_flat(value)))
                )
                for value in row.values()
            )
    else:
        _print_table(
            (
                [shown(_flat(row[column])).replace("\n", " ") for column in table_columns]
                for row in rows
            ),
            table_columns,
        )


def _print_table(cells: Iterable[list[str]], columns: Sequence[str]) -> None:
    lines = list(cells)
    if sys.stdout.isatty() and len(lines) <= 200:
        table = Table(
            *(column.replace("_", " ") for column in columns), box=box.SIMPLE_HEAD, pad_edge=False
        )
        for line in lines:
            table.add_row(*map(Text, line))
        Console(force_jupyter=False).print(table)
        return
    widths = [min(50, max(map(len, column))) for column in zip(columns, *lines, strict=True)]
    for line in (list(columns), *lines):
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        )
