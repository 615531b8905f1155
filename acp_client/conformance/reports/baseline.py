"""The file of known failures: a version line, then one rule id a line. `#` starts a comment."""

import difflib
import os
import re
from pathlib import Path

from ...api.options import StrPath
from ...base.text import excerpt
from ...errors import ConfigError
from ..rules import rules_for
from .results import Results

VERSION = 1

_HEADER = re.compile(r"acp-client-baseline\s+(\S+)")


def read_baseline(path: StrPath) -> frozenset[str]:
    """Return the rule ids in a baseline, or raise `ConfigError` saying what is wrong with it."""
    name = excerpt(os.fspath(path), 1000)
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeError:
        raise ConfigError(f"The baseline {name} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"The baseline {name} cannot be read: {error.strerror}.") from None
    ids = [rule.id for rule in rules_for("both")]
    known = set()
    for number, line in enumerate(text.splitlines(), 1):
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
            close = difflib.get_close_matches(entry[:100], ids, 1)
            hint = f"Did you mean {close[0]}?" if close else "Write one rule id on each line."
            raise ConfigError(f'Line {number} of {name}: "{excerpt(entry)}" is no rule. {hint}')
    return frozenset(known)


def write_baseline(path: StrPath, report: Results) -> None:
    """Save the report's failures as the known ones."""
    if report.blockers:
        raise ConfigError("The agent could not be judged, so no baseline was written.")
    failed = sorted(report.failures, key=lambda result: result.id)
    lines = [f"{result.id}  # {result.level}: {result.summary}\n" for result in failed]
    Path(path).write_text("".join([f"acp-client-baseline {VERSION}\n", *lines]), "utf-8")
