"""Fail if a test was skipped in each of these JUnit reports that has it, though CI could run it."""

import sys
from xml.etree import ElementTree

# The reasons that name hardware or an interpreter.
EXCUSES = {
    "needs a GPU",
    "needs an NVIDIA GPU",
    "runs only with --heavy",
    "needs two cores",
    "this Python has a GIL",
}

skipped, ran = {}, set()
for report in sys.argv[1:]:
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}::{case.get('name')}"
        skip = case.find("skipped")
        if skip is None:
            ran.add(name)
        elif skip.get("message") not in EXCUSES:
            skipped[name] = skip.get("message")
never = [f"{name} never ran: {reason}" for name, reason in skipped.items() if name not in ran]
sys.exit("\n".join(never) or None)
