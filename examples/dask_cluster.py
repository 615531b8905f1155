"""Spreads the prompts on stdin, one a line, over a Dask cluster, and prints JSON Lines.

    python examples/dask_cluster.py opencode acp < prompts.txt

It uses the scheduler in DASK_SCHEDULER_ADDRESS, or else starts a local cluster. Each worker needs
this package and the agent. Dask reruns the tasks of a worker that dies, so give it only prompts
that are safe to repeat.
"""

import json
import os
import sys
from functools import partial

from distributed import Client, as_completed

from acp_client import AcpError, allow_reads, sync


def main(agent: list[str], prompts: list[str]) -> None:
    ask = partial(sync.run, agent, timeout_ms=120_000, permissions=allow_reads)
    address = os.environ.get("DASK_SCHEDULER_ADDRESS")
    with Client(address) if address else Client(n_workers=2, dashboard_address=None) as cluster:
        # Not pure: the same prompt twice is two runs.
        futures = dict(zip(cluster.map(ask, prompts, pure=False), prompts, strict=True))
        for future in as_completed(futures):
            try:
                outcome = {"text": future.result().text}
            except AcpError as error:
                outcome = {"text": error.partial.text, "error": type(error).__name__}
            print(json.dumps({"prompt": futures[future], **outcome}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: dask_cluster.py AGENT [ARGUMENT ...] < PROMPTS")
    lines = sys.stdin.buffer.read().decode("utf-8-sig").splitlines()
    main(sys.argv[1:], [line for line in lines if line.strip()])
