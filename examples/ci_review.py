"""A CI step, whose exit status is 0 if an agent approves a diff, 1 if not, and 2 without a verdict.

git diff origin/main | python examples/ci_review.py opencode acp
"""

import json
import sys
from pathlib import Path
from typing import TypedDict

from acp_client import AcpError, load_rules, sync


class Verdict(TypedDict):
    approve: bool
    reasons: list[str]


prompt = ["Review this diff for bugs.", sys.stdin.buffer.read().decode("utf-8-sig", "replace")]
try:
    rules = load_rules(Path(__file__).with_suffix(".toml"))
    verdict = sync.run(sys.argv[1:], prompt, output=Verdict, permissions=rules).output
except (AcpError, ValueError, ImportError) as error:
    verdict = None
    print(json.dumps(str(error)).replace("#", "\\u0023"), file=sys.stderr)
# As a line of JSON with no "#", nothing that the agent wrote can be a command to the CI runner.
print(json.dumps(verdict).replace("#", "\\u0023"))
sys.exit(2 if verdict is None else 0 if verdict["approve"] else 1)
