"""What a user can set for a run, and what can be wrong with it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import attrs

from ...api.options import StrPath, check_version
from ...base.limits import Limits
from ...base.timeouts import TimerOptions, check_names
from ...transport.base import Transport
from ..reports.results import ProbeResult
from ..rules import LEVELS, Level
from ..traffic.schemas import require_jsonschema

if TYPE_CHECKING:
    from ...agents.config import Config

Target: TypeAlias = "Sequence[StrPath] | str | Callable[[], Transport]"
"""An argv list, a configured name, a URL, or a function that makes a transport for each probe."""


@attrs.frozen(kw_only=True)
class Prompts:
    """What makes the agent do each thing. `{dir}` stands for the session's scratch folder."""

    text: str = "Reply with one short sentence of greeting. Use no tools."
    """Gets a short answer."""
    busy: str = "Count from 1 to 400, one number on each line. Use no tools."
    """Keeps the agent streaming for a few seconds, so that there is something to cancel."""
    tools: str = (
        "Read hello.txt in the working directory. Then write the word done to {dir}/out.txt. Then"
        " run the command `echo ok`. If a step is refused or fails, stop and do not try again."
    )
    """Has the agent read `hello.txt`, write `out.txt` and run a command."""
    wait: str = "Run the command `sleep 5`, and nothing else."
    """Starts a tool call that lasts a few seconds."""
    ask: str = "If you have a tool for asking me a question, ask whether I prefer red or blue."
    """Leads to an elicitation."""
    delegate: str = "If you can start a subagent, have one count from 1 to 20. If not, say so."
    """Starts a child session."""

    def __attrs_post_init__(self) -> None:
        for name, text in attrs.asdict(self).items():
            if not isinstance(text, str) or not text.strip():
                raise ValueError(f"The {name} prompt must be some text, not {text!r}.")


class CheckOptions(TimerOptions, total=False):
    protocol_version: Literal[1, 2]
    level: Level
    """The mildest level at which a failure counts against the agent: `must`, unless it is set."""
    prompts: Prompts
    probes: Collection[str]
    """The names of the probes to run, in place of all."""
    jobs: int
    record: StrPath | None
    """A folder for a recording of each probe."""
    sign_in: str
    """The id of the method by which each probe signs in."""
    allow_tools: bool
    """Approve, one time each, what may reach outside the scratch folder, and run any command."""
    allow_standing: bool
    """Choose an "always" option when there is no one-time one."""
    allow_logout: bool
    progress: Callable[[ProbeResult, int, int], object]
    """Told of each probe as it ends, with how many have ended and how many there are."""
    startup_timeout_ms: float | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    inherit_env: bool
    headers: Mapping[str, str] | None
    config: StrPath | Config | None
    limits: Limits | None
    timer_sources: Mapping[str, str]


def validate(taker: str, options: CheckOptions) -> None:
    """Refuse what is wrong whatever the agent is. `taker` names the function that was called."""
    check_names(taker, options, CheckOptions)
    require_jsonschema()
    if not isinstance(prompts := options.get("prompts") or Prompts(), Prompts):
        raise TypeError(f"prompts must be a Prompts, not {prompts!r}.")
    check_version(options.get("protocol_version", 1))
    if (level := options.get("level", "must")) not in LEVELS:
        raise ValueError(f"level must be one of {', '.join(LEVELS)}, not {level!r}.")
    if type(jobs := options.get("jobs", 1)) is not int or jobs < 1:
        raise ValueError(f"jobs must be a whole number above zero, not {jobs!r}.")
