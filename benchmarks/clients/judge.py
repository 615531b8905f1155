"""A job that judges a recording by the conformance rules."""

import json
import sys

from acp_client.conformance import check_transcript

from .tally import Stopwatch, Tally

if __name__ == "__main__":
    watch = Stopwatch()
    report = check_transcript(json.loads(sys.argv[1])["recording"])
    watch.stop()
    failed = [rule.id for rule in report.rules if rule.verdict == "fail" and rule.level == "must"]
    watch.report([Tally([str(report.measures.messages), *failed])])
