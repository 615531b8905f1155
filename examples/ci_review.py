"""A CI step: an agent reviews the diff on stdin, and the exit status is its verdict.

    git diff origin/main | python examples/ci_review.py opencode acp

The status is 0 for a pass, 1 for a failed review, and 2 if there was no verdict.
"""

import sys

from acp_client import AcpError, allow_reads, printable, sync

INSTRUCTIONS = "Review this diff for bugs. End with a line that says only PASS or FAIL."
STATUSES = {"PASS": 0, "FAIL": 1}


def show(text: str) -> None:
    # The prefix keeps a line from being read as a command by the CI runner.
    for line in printable(text).splitlines():
        print("|", line.replace("##", "# #"))


def review(agent: list[str], diff: str) -> int:
    try:
        result = sync.run(
            agent,
            [INSTRUCTIONS, diff],
            permissions=allow_reads,
            timeout_ms=120_000,  # of silence: an agent that keeps working is left alone
            deadline_ms=1_200_000,  # in all, to end before the job's own limit does
        )
    except AcpError as error:
        show(f"{error.partial.text}\n{error}")
        return 2
    show(result.text)
    verdict = result.text.strip().rpartition("\n")[2].strip("*. ")
    return STATUSES.get(verdict, 2) if result.stop_reason == "end_turn" else 2


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: ci_review.py AGENT [ARGUMENT ...] < DIFF")
    diff = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    sys.exit(review(sys.argv[1:], diff) if diff.strip() else 0)
