"""A client for the Agent Client Protocol.

A healthy agent is never cut off, a dead one never hangs you, and nothing is left running.
Each name is imported when it is first used, so that a program pays only for what it touches.
"""

import importlib
import logging
from typing import TYPE_CHECKING

from .version import __version__

if TYPE_CHECKING:
    from . import aio, content, sync
    from .agents.config import Config, load_config
    from .client import Client
    from .connect import open_client, open_connection
    from .entries import AgentTerminal, Compaction, Entry, Message, ToolCallState
    from .errors import (
        AcpError,
        AgentExited,
        AgentNotStarted,
        AuthRequired,
        ConfigError,
        ConnectionClosed,
        NotSupported,
        ProtocolError,
        RequestTimeout,
        RpcError,
        SessionClosed,
        SessionStuck,
        SlowConsumer,
        WatchdogTimeout,
    )
    from .host.elicitation import FormRequest, UrlRequest
    from .host.files import Files, LocalFiles
    from .host.permissions import Answer, PermissionRequest, Policy, allow_all, deny_all
    from .host.rules import Rule, Rules, allow_reads
    from .host.search import GrepMatch, SearchResult
    from .host.sign_in import SignInCommand, sign_in_here
    from .host.terminals import Terminal, TerminalOutput, Terminals
    from .limits import Limits
    from .options import CallOptions, ClientOptions, SessionOptions
    from .pool import Fallback, Outcome, Pool, PooledSession, Task, open_pool
    from .prompt import Prompt
    from .protocol import models
    from .protocol.models import (
        AgentMessageChunk,
        AgentThoughtChunk,
        SessionUpdate,
        TextContent,
        ToolCall,
        ToolCallUpdate,
        Unknown,
    )
    from .recording import RecordingError, read_recording
    from .result import TurnResult
    from .rpc.connection import Connection
    from .session import Session
    from .state import SessionState
    from .text import printable
    from .timeouts import Timeouts
    from .transport.base import Transport
    from .transport.stdio import StdioTransport
    from .turn import Turn, Updates

__all__ = [
    "AcpError",
    "AgentExited",
    "AgentMessageChunk",
    "AgentNotStarted",
    "AgentTerminal",
    "AgentThoughtChunk",
    "Answer",
    "AuthRequired",
    "CallOptions",
    "Client",
    "ClientOptions",
    "Compaction",
    "Config",
    "ConfigError",
    "Connection",
    "ConnectionClosed",
    "Entry",
    "Fallback",
    "Files",
    "FormRequest",
    "GrepMatch",
    "Limits",
    "LocalFiles",
    "Message",
    "NotSupported",
    "Outcome",
    "PermissionRequest",
    "Policy",
    "Pool",
    "PooledSession",
    "Prompt",
    "ProtocolError",
    "RecordingError",
    "RequestTimeout",
    "RpcError",
    "Rule",
    "Rules",
    "SearchResult",
    "Session",
    "SessionClosed",
    "SessionOptions",
    "SessionState",
    "SessionStuck",
    "SessionUpdate",
    "SignInCommand",
    "SlowConsumer",
    "StdioTransport",
    "Task",
    "Terminal",
    "TerminalOutput",
    "Terminals",
    "TextContent",
    "Timeouts",
    "ToolCall",
    "ToolCallState",
    "ToolCallUpdate",
    "Transport",
    "Turn",
    "TurnResult",
    "Unknown",
    "Updates",
    "UrlRequest",
    "WatchdogTimeout",
    "__version__",
    "aio",
    "allow_all",
    "allow_reads",
    "content",
    "deny_all",
    "load_config",
    "models",
    "open_client",
    "open_connection",
    "open_pool",
    "printable",
    "read_recording",
    "sign_in_here",
    "sync",
]

_MODULES = {"aio": ".aio", "content": ".content", "models": ".protocol.models", "sync": ".sync"}
_NAMES = {
    ".agents.config": "Config load_config",
    ".client": "Client",
    ".connect": "open_client open_connection",
    ".entries": "AgentTerminal Compaction Entry Message ToolCallState",
    ".errors": (
        "AcpError AgentExited AgentNotStarted AuthRequired ConfigError ConnectionClosed "
        "NotSupported ProtocolError RequestTimeout RpcError SessionClosed SessionStuck "
        "SlowConsumer WatchdogTimeout"
    ),
    ".host.elicitation": "FormRequest UrlRequest",
    ".host.files": "Files LocalFiles",
    ".host.permissions": "Answer PermissionRequest Policy allow_all deny_all",
    ".host.rules": "Rule Rules allow_reads",
    ".host.search": "GrepMatch SearchResult",
    ".host.sign_in": "SignInCommand sign_in_here",
    ".host.terminals": "Terminal TerminalOutput Terminals",
    ".limits": "Limits",
    ".options": "CallOptions ClientOptions SessionOptions",
    ".pool": "Fallback Outcome Pool PooledSession Task open_pool",
    ".prompt": "Prompt",
    ".protocol.models": (
        "AgentMessageChunk AgentThoughtChunk SessionUpdate TextContent ToolCall "
        "ToolCallUpdate Unknown"
    ),
    ".recording": "RecordingError read_recording",
    ".result": "TurnResult",
    ".rpc.connection": "Connection",
    ".session": "Session",
    ".state": "SessionState",
    ".text": "printable",
    ".timeouts": "Timeouts",
    ".transport.base": "Transport",
    ".transport.stdio": "StdioTransport",
    ".turn": "Turn Updates",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in _MODULES:
            return importlib.import_module(_MODULES[name], __name__)
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = value = getattr(importlib.import_module(module, __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
