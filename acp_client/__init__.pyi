"""The public names. `__init__.py` reads this list, and imports each when it is first used."""

from . import aio as aio, content as content, models as models, sync as sync
from .agents.config import Config as Config, load_config as load_config
from .agents.rules_file import load_rules as load_rules
from .api.client import Client as Client
from .api.connect import open_client as open_client, open_connection as open_connection
from .api.connection import Connection as Connection
from .api.options import (
    CallOptions as CallOptions,
    ClientOptions as ClientOptions,
    PromptOptions as PromptOptions,
    SessionOptions as SessionOptions,
)
from .api.prompting import QueuedPrompt as QueuedPrompt
from .api.session import Session as Session
from .api.stream import Events as Events, Turn as Turn, Updates as Updates
from .base.limits import Limits as Limits
from .base.text import printable as printable
from .base.timeouts import Timeouts as Timeouts
from .base.version import __version__ as __version__
from .changes.errors import RevertConflict as RevertConflict, TrackingError as TrackingError
from .errors import (
    AcpError as AcpError,
    AgentExited as AgentExited,
    AgentNotStarted as AgentNotStarted,
    AuthRequired as AuthRequired,
    ConfigError as ConfigError,
    ConnectionClosed as ConnectionClosed,
    NotSupported as NotSupported,
    NoTurnRunning as NoTurnRunning,
    OutputError as OutputError,
    ProtocolError as ProtocolError,
    RequestTimeout as RequestTimeout,
    RpcError as RpcError,
    SessionClosed as SessionClosed,
    SessionStuck as SessionStuck,
    SlowConsumer as SlowConsumer,
    TurnTooLong as TurnTooLong,
    WatchdogTimeout as WatchdogTimeout,
)
from .host.confinement import sandbox_for as sandbox_for
from .host.elicitation import FormRequest as FormRequest, UrlRequest as UrlRequest
from .host.files import Files as Files, LocalFiles as LocalFiles
from .host.permissions import (
    Answer as Answer,
    PermissionRequest as PermissionRequest,
    Policy as Policy,
    allow_all as allow_all,
    deny_all as deny_all,
)
from .host.rules import (
    Rule as Rule,
    Rules as Rules,
    allow_edits as allow_edits,
    allow_reads as allow_reads,
)
from .host.search import GrepMatch as GrepMatch, SearchResult as SearchResult
from .host.sign_in import SignInCommand as SignInCommand, sign_in_here as sign_in_here
from .host.terminals import (
    Terminal as Terminal,
    TerminalOutput as TerminalOutput,
    Terminals as Terminals,
)
from .models import (
    AgentMessageChunk as AgentMessageChunk,
    AgentThoughtChunk as AgentThoughtChunk,
    SessionUpdate as SessionUpdate,
    TextContent as TextContent,
    ToolCall as ToolCall,
    ToolCallUpdate as ToolCallUpdate,
    Unknown as Unknown,
)
from .pool import (
    Fallback as Fallback,
    Outcome as Outcome,
    Outcomes as Outcomes,
    Pool as Pool,
    PooledSession as PooledSession,
    Task as Task,
    open_pool as open_pool,
)
from .process.sandbox import Sandbox as Sandbox
from .protocol.prompt import Prompt as Prompt
from .recording import RecordingError as RecordingError, read_recording as read_recording
from .state.changes import Changes as Changes, FileChange as FileChange
from .state.entries import (
    AgentTerminal as AgentTerminal,
    Compaction as Compaction,
    Entry as Entry,
    Message as Message,
    Question as Question,
    ToolCallState as ToolCallState,
)
from .state.result import TurnResult as TurnResult
from .state.session_state import Cursor as Cursor, SessionState as SessionState
from .state.tool_reports import FileDiff as FileDiff
from .state.view import StateView as StateView
from .transport.base import Transport as Transport
from .transport.stdio import StdioTransport as StdioTransport
