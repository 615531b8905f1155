"""A job that is a run of a command, from its launch to its exit, with its output in a pipe."""

import json
import re
import resource
import subprocess
import sys

from .tally import Stopwatch, Tally


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    job, watch = json.loads(sys.argv[1]), Stopwatch(children_cpu_seconds)
    typed = b"Go on\n" * job.get("turns", 0)
    for _ in range(job.get("times", 1)):
        done = subprocess.run(job["argv"], input=typed, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode() or done.stdout.decode())
    watch.stop()
    watch.report([Tally(re.findall(job["find"], done.stdout.decode()))])
