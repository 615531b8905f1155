"""Every bound and grace period, in one place."""

import attrs

KIB = 1024
MIB = 1024 * KIB


@attrs.frozen(kw_only=True)
class Limits:
    """Bounds on memory and waiting. Pass `limits=Limits(...)` to change some of them."""

    max_message_bytes: int = 128 * MIB
    """The largest message. A larger one from the agent closes the connection."""
    max_unsent_bytes: int = 256 * MIB
    """Output that may wait for an agent that is not reading, before the connection closes."""
    max_agent_requests: int = 4096
    """Requests from the agent that are served at one time. Further ones are refused."""
    pause_backlog_bytes: int = 1 * MIB
    """Unread updates at which reading stops, unless someone else waits on the connection."""
    max_backlog_bytes: int = 128 * MIB
    """Unread updates at which their consumer fails with `SlowConsumer`."""
    max_turn_bytes: int = 512 * MIB
    """The updates of one turn, its subagents' too, at which it fails with `TurnTooLong`."""
    history_entries: int = 10_000
    """Messages and tool calls that `session.state` keeps."""
    history_bytes: int = 16 * MIB
    """The size of those entries, counting a character of message text as one byte."""
    stderr_bytes: int = 64 * KIB
    """How much of the end of the agent's stderr is kept."""
    max_file_bytes: int = 32 * MIB
    """The largest file that is read, written, attached or searched."""
    file_threads: int = 8
    """Threads for file work, apart from the host's own."""
    terminal_output_bytes: int = 4 * MIB
    """Output kept for a terminal, unless the agent asks for less."""
    max_terminals: int = 256
    """Unreleased terminals in one session."""

    cancel_grace_seconds: float = 5
    """How long a cancelled turn may run on before it is a runaway."""
    late_wake_seconds: float = 1
    """Waking later than this means that the machine slept or the host blocked the loop."""
    wake_grace_seconds: float = 2
    """What the agent gets, once, after such a late wake."""
    idle_settle_seconds: float = 1
    """The quiet after which a v2 `idle` ends a turn that never reported `running`."""
    late_text_seconds: float = 0.25
    """How long a turn that ends with no text waits for text that trails its end."""
    replay_settle_seconds: float = 0.25
    """The quiet after a load's result that shows its replay to be over."""
    handler_seconds: float = 60
    """The watchdog on file work, search and extension handlers."""
    search_seconds: float = 30
    """When a search returns what it has found so far."""
    terminal_silence_seconds: float = 900
    """How long a command that the agent waits on may print nothing before it is killed."""
    exit_seconds: float = 3
    """The wait for a process to exit once its stdin is closed."""
    terminate_seconds: float = 2
    """The wait between SIGTERM and SIGKILL."""
    kill_seconds: float = 2
    """The wait for processes to be gone after SIGKILL."""
    drain_seconds: float = 0.25
    """The wait for pipes to end once their process has exited."""
    exit_status_seconds: float = 1
    """The wait for an exit status once stdout has ended."""

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            kinds = (int, float) if name.endswith("_seconds") else (int,)
            if type(value) not in kinds:
                raise TypeError(f"Limits.{name} must be {kinds[-1].__name__}, not {value!r}.")
            if not value > 0:
                raise ValueError(f"Limits.{name} must be above zero, not {value!r}.")
