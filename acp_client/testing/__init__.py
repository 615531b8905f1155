"""Agents for tests: one that follows a script, and one that replays a recording.

Each name is imported when it is first used, since every pytest run loads this package.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agent import ScriptedAgent
    from .replay import ReplayAgent
    from .steps import (
        AskPermission,
        Background,
        CallTool,
        Crash,
        Elicit,
        Fail,
        Flood,
        IgnoreCancel,
        NoReply,
        Once,
        Plan,
        ReadFile,
        Repeat,
        Reply,
        RunTerminal,
        Say,
        SendBytes,
        SendNotification,
        SendRequest,
        SendUpdate,
        Sleep,
        Stall,
        Step,
        Stop,
        StopReading,
        Think,
        Usage,
        WaitFor,
        WriteFile,
        WriteStderr,
    )
    from .store import Received

__all__ = [
    "AskPermission",
    "Background",
    "CallTool",
    "Crash",
    "Elicit",
    "Fail",
    "Flood",
    "IgnoreCancel",
    "NoReply",
    "Once",
    "Plan",
    "ReadFile",
    "Received",
    "Repeat",
    "ReplayAgent",
    "Reply",
    "RunTerminal",
    "Say",
    "ScriptedAgent",
    "SendBytes",
    "SendNotification",
    "SendRequest",
    "SendUpdate",
    "Sleep",
    "Stall",
    "Step",
    "Stop",
    "StopReading",
    "Think",
    "Usage",
    "WaitFor",
    "WriteFile",
    "WriteStderr",
]

_MODULES = {"Received": ".store", "ReplayAgent": ".replay", "ScriptedAgent": ".agent"}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES.get(name, ".steps"), __name__), name)

    def __dir__():
        return __all__
