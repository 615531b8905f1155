"""The file of known failures: a version line, then one rule id a line. `#` starts a comment."""

import os
import re

from ...agents.source import read_file
from ...base.paths import StrPath
from ...base.text import did_you_mean, excerpt
from ...errors import ConfigError
from ...recording import make_way
from ..rules import rules_for
from .results import Results

VERSION = 1

_HEADER = re.compile(r"acp-client-baseline\s+(\S+)")


def read_baseline(path: StrPath) -> frozenset[str]:
    """Return the rule ids in a baseline, or raise `ConfigError` saying what is wrong with it."""
    name = excerpt(os.fspath(path), 1000)
    ids = [rule.id for rule in rules_for("both")]
    known = set()
    for number, line in enumerate(read_file(path).splitlines(), 1):
        entry = line.partition("#")[0].strip()
        if header := _HEADER.fullmatch(entry):
            if header[1] != str(VERSION):
                raise ConfigError(
                    f"{name} has baseline format {excerpt(header[1])}, and this release reads"
                    f" format {VERSION}. Upgrade acp-client-sdk, or write the file again."
                )
        elif entry in ids:
            known.add(entry)
        elif entry:
            hint = did_you_mean(entry, ids) or "Write one rule id on each line."
            raise ConfigError(f'Line {number} of {name}: "{excerpt(entry)}" is no rule. {hint}')
    return frozenset(known)


def write_baseline(path: StrPath, report: Results) -> None:
    """Save the report's failures as the known ones."""
    if report.blockers:
        raise ConfigError("The agent could not be judged, so no baseline was written.")
    failed = sorted(report.failures, key=lambda result: result.id)
    lines = [f"{result.id}  # {result.level}: {result.summary}\n" for result in failed]
    text = "".join([f"acp-client-baseline {VERSION}\n", *lines])
    make_way(path, "acp-client-baseline ").write_text(text, "utf-8")
