"""A job of one session on `acp_client.sync`."""

import sys

import orjson

from acp_client.sync import open_client

from .tally import Stopwatch, Tally

if __name__ == "__main__":
    job, tally = orjson.loads(sys.argv[1]), Tally()
    with open_client(job["agent"], cwd=job["cwd"]) as client:
        session = client.new_session()
        watch = Stopwatch()
        for _ in range(job["turns"]):
            with session.stream("Go on") as turn:
                for update in turn:
                    tally.see(update)
        watch.stop()
        watch.report([tally])
