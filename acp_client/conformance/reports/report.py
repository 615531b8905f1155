"""A whole report, and its JSON form."""

from __future__ import annotations

import json
import os

import attrs
import cattrs

from ...agents.source import parse_json, read_file
from ...base.limits import MIB
from ...base.paths import StrPath
from ...base.text import as_text, excerpt, printable
from ...base.version import __version__
from ...errors import ConfigError
from . import junit, page
from .results import Results

FORMAT = "acp-client-conformance"
VERSION = 1
_MAX_BYTES = 256 * MIB


@attrs.frozen(kw_only=True)
class Report(Results):
    def to_json(self) -> str:
        head = {"format": FORMAT, "version": VERSION, "harness": __version__}
        verdict = {"conformant": self.conformant, "counts": self.counts}
        return json.dumps(head | verdict | attrs.asdict(self), indent=1) + "\n"

    def to_junit(self) -> str:
        return junit.render(self)

    def to_html(self) -> str:
        return page.render(self)


def read_report(path: StrPath) -> Report:
    """Open a report that `to_json` wrote, or raise `ConfigError` saying what is wrong with it."""
    name = excerpt(os.fspath(path), 1000)
    stored = parse_json(read_file(path, _MAX_BYTES), name)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ConfigError(f"{name} is not a report. `acp-client check --json FILE` writes one.")
    if stored.get("version") != VERSION:
        raise ConfigError(
            f"{name} has report format {excerpt(as_text(stored.get('version')))}, and this release"
            f" reads format {VERSION}. Upgrade acp-client-sdk to open it."
        )
    converter = cattrs.Converter()
    converter.register_structure_hook(str, lambda text, _: printable(text))
    try:
        return converter.structure(stored, Report)
    except cattrs.BaseValidationError as error:
        first = excerpt(cattrs.transform_error(error)[0])
        raise ConfigError(f"The report {name} is damaged: {first}.") from None
