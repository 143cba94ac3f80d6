"""Make a long server log for `benchmark_load.py`, by repeating the requests of a short one.

python tools/lengthen_server_log.py tests/data/readers/vllm-0.35.0.debug.log.gz long.log [--mb 50]
"""

import argparse
import hashlib
import re
from functools import partial
from itertools import count
from pathlib import Path

from forensics.readers.files.lines import read_lines

REQUEST = re.compile(rb"Received request|JSON body|Receive|request\.received")
ID = re.compile(rb"(?<!\.)\b[0-9a-f]{16}(?:[0-9a-f]{16})?\b")


def other_id(repeat: int, found: re.Match[bytes]) -> bytes:
    return hashlib.sha256(b"%d%b" % (repeat, found[0])).hexdigest()[: len(found[0])].encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--mb", type=float, default=50)
    given = parser.parse_args()
    lines = [line for _, line in read_lines(given.log)]
    first = next(number for number, line in enumerate(lines) if REQUEST.search(line))
    requests = b"".join(lines[first:])
    with given.out.open("wb") as out:
        out.writelines(lines[:first])
        for repeat in count():
            out.write(ID.sub(partial(other_id, repeat), requests))
            if out.tell() >= given.mb * 1e6:
                return


if __name__ == "__main__":
    main()
