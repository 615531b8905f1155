"""Time acp_client beside the official Python and TypeScript SDKs."""

import argparse
import pstats

from .cache import CACHE
from .measure import measure, profile, scaled
from .rows import PEERS, ROWS

names = [row.name for row in ROWS]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=names, default=names)
parser.add_argument("--clients", nargs="+", default=["ours", *PEERS])
parser.add_argument("--runs", type=int, default=3)
parser.add_argument("--scale", type=float, default=1)
parser.add_argument("--profile", choices=names)
args = parser.parse_args()
for row in ROWS:
    if args.profile == row.name:
        CACHE.mkdir(parents=True, exist_ok=True)
        profile(row, args.scale, CACHE / "profile")
        pstats.Stats(str(CACHE / "profile")).sort_stats("tottime").print_stats(35)
    elif not args.profile and row.name in args.only:
        medians = measure(row, args.clients, args.runs, args.scale)
        print(row.name, scaled(row, args.scale))
        for client, m in medians.items():
            line = f"  {client:11}{m.seconds:7.3f} s, cpu {m.cpu_seconds:6.3f} s, {m.peak_megabytes:4.0f} MB"
            if client in row.faster and (ours := medians.get("ours")):
                line += f"  {m.seconds / ours.seconds:.1f}x (cpu {m.cpu_seconds / ours.cpu_seconds:.1f}x), goal {row.faster[client]}x"
            print(line, flush=True)
