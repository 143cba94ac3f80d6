"""Runs every scenario through every tested engine, and writes what the project ships of it.

    forensics engines add vllm==0.11.0 ... sglang==0.5.23
    python tests/replay/survey.py RECORDS.jsonl

If RECORDS.jsonl does not exist, the runs are made and logged there. From them come
forensics/attribution/fixed_in.json and, on standard output, the tables of docs/replay.md.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from scenarios import record_of, scenarios

from forensics.engines.installed import SUPPORTED, named_engine
from forensics.engines.worker import CouldNotReplay, Generation, Setup, Worker, same_calls
from forensics.formats.catalogue import FORMATS

MODES = {
    "whole": Setup(None),
    "1 token": Setup(None, stream=True),
    "4 tokens": Setup(None, stream=True, tokens_per_chunk=4),
}


def runs_of(engine):
    with Worker(engine) as worker:
        for format in FORMATS:
            parsers = [p for p in format.parsers(engine.name)[:2] if p in engine.tool_parsers]
            for scenario in scenarios(format) if parsers else ():
                thinks = scenario.thinks or format.name == "harmony"
                reasoning = format.reasoning_parser(engine.name) if thinks else None
                generation = Generation(scenario.text, {"tools": scenario.tools})
                for mode, setup in MODES.items():
                    setup = replace(setup, tool_parser=parsers[0], reasoning_parser=reasoning)
                    try:
                        served = worker.run(generation, setup)
                    except CouldNotReplay:
                        continue
                    if not served.error:
                        intact = same_calls(served.response.calls, scenario.calls)
                        record = record_of(format, scenario, engine, setup, served)
                        yield record | {"mode": mode, "intact": intact}


def main(log):
    if not log.exists():
        lines = [json.dumps(run) for spec in SUPPORTED for run in runs_of(named_engine(spec))]
        log.write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
