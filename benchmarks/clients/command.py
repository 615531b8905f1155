"""A job that is one run of `acp-client`, from its launch to its exit, with its output in a pipe."""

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
    argv = [sys.executable, "-m", "acp_client", *job["arguments"]]
    done = subprocess.run(argv, input=b"Go on\n" * job.get("turns", 0), capture_output=True)
    watch.stop()
    if done.returncode:
        sys.exit(done.stderr.decode() or done.stdout.decode())
    watch.report([Tally(re.findall(job["find"], done.stdout.decode()))])
