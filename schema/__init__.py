"""Turns a release of the official ACP schemas into the package's wire schemas and models.

`upstream` fetches a release, `distil` reduces it to `acp_client/protocol/wire`, `model` reads
classes out of that, and `render` writes them as Python. `python -m schema --help` has the commands.
"""

from pathlib import Path

PROTOCOL = Path(__file__).resolve().parent.parent / "acp_client" / "protocol"
VERSIONS = (1, 2)
