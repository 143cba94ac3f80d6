"""Our reader against the newest engines' own parsers, on any logs that hold raw output.

python tests/replay/agreement.py LOGS...
"""

import sys
from collections import Counter, defaultdict

import forensics
from forensics.attribution.facts import Facts
from forensics.engines.installed import named_engine, newest_supported
from forensics.engines.worker import CouldNotReplay, Setup, Workers, same_calls
from forensics.experiments.setups import generation_of, parsers_for, reasoning_parser_for, thinks
from forensics.readers.record import to_exchange
from forensics.store.records import each_record


def compared(facts, calls):
    """`same`, or the kind of disagreement."""
    ours = [attempt.call for attempt in facts.attempts if not attempt.defects]
    if same_calls(ours, calls):
        return "same"
    if len(ours) < len(facts.attempts):
        return "we find a call malformed"
    if not all(facts.is_offered(call.name) for call in ours):
        return "a tool was not offered"
    if len(calls) != len(ours):
        return "it finds more calls" if len(calls) > len(ours) else "it finds fewer calls"
    return "names or values differ"


def comparisons(paths):
    case = forensics.load(*paths)
    engines = [named_engine(newest_supported(name)) for name in ("vllm", "sglang")]
    with Workers(engines) as workers:
        for _, record in each_record(case._database, range(1, len(case) + 1)):
            facts = Facts(to_exchange(record))
            for engine in engines:
                for parser in parsers_for(facts, engine)[:1]:
                    reasoning = reasoning_parser_for(facts, engine) if thinks(facts) else None
                    try:
                        served = workers[engine].run(generation_of(facts), Setup(parser, reasoning))
                    except CouldNotReplay as reason:
                        yield facts, engine, f"could not replay ({reason})"
                    else:
                        result = (
                            "refused" if served.error else compared(facts, served.response.calls)
                        )
                        yield facts, engine, result


def main(paths):
    counts = defaultdict(Counter)
    for facts, engine, result in comparisons(paths):
        counts[facts.format.name, engine.title][result] += 1
    print("| format | engine | same calls | otherwise |\n|---|---|--:|---|")
    for (format, title), results in sorted(counts.items()):
        others = "; ".join(f"{kind}: {n:,}" for kind, n in results.most_common() if kind != "same")
        print(f"| `{format}` | {title} | {results['same']:,}/{results.total():,} | {others} |")


if __name__ == "__main__":
    main(sys.argv[1:])
