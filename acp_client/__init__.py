"""A client for the Agent Client Protocol.

A healthy agent is never cut off, a dead one never hangs you, and nothing is left running.
`__init__.pyi` lists the names. Each is imported on first use, so a program pays for what it uses.
"""

import logging

import lazy_loader

logging.getLogger(__name__).addHandler(logging.NullHandler())

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # Kept, since a `match` on `acp_client.ToolCall` looks the name up for every update.
    value = globals()[name] = _load(name)
    return value
