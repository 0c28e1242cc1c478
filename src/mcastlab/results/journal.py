"""The journal: what an unfinished run has added since its results.json was written.

Each line is one save: `{"kept": {LIST: COUNT}, "run": RESULTS}`. Its `run` has the fields of
results.json, but only the new plans, and of each list only what follows the first COUNT items.
"""

import json
from typing import Any

JOURNAL_NAME = "journal.jsonl"
LISTS = ("trials", "superseded", "checks")


def journal_line(kept: dict[str, int], run_json: str) -> str:
    # JSON has no raw line break in a string.
    return f'{{"kept": {json.dumps(kept)}, "run": {run_json}}}'.replace("\n", "") + "\n"


def replay(stored: dict[str, Any], journal: bytes) -> None:
    """Applies a journal to the parsed results.json. Raises `ValueError` if a line is damaged."""
    # What follows the last line break is a save that a crash or a full disk has cut short.
    *lines, torn = journal.split(b"\n")
    if lines and not torn and b"\0" in lines[-1]:
        # After a power cut, the end of the last line may be on disk without its middle.
        lines.pop()
    for number, line in enumerate(lines, 1):
        try:
            entry = json.loads(line)
            run = entry["run"]
            if run["journal"] != stored["journal"]:
                if number > 1:
                    raise ValueError("it is of another journal")
                # results.json has been rewritten since, and holds all that this journal does.
                return
            for name in LISTS:
                if not 0 <= (kept := entry["kept"][name]) <= len(stored[name]):
                    raise ValueError("an earlier line is missing")
                stored[name][kept:] = run.pop(name)
            stored["plans"] |= run.pop("plans")
            stored |= run
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise ValueError(f"line {number}: {error}") from error
