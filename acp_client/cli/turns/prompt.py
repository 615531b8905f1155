"""`acp-client prompt`: one turn, with the answer on stdout and all else on stderr."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Any

import click

from ...base.threads import in_thread
from ...errors import AcpError
from ..base.ending import BadInput, run
from ..base.output import is_interactive, json_line
from ..base.records import changes_record, error_record, result_record
from ..base.verdict import judge
from ..flags.schema import schema_flag
from ..flags.subcommand import AgentCommand
from ..terminal.keyboard import Keyboard
from ..terminal.person import Person
from ..terminal.screen import Screen
from ..terminal.view import JsonView, ValueView, View
from . import attachments, changes
from .conversation import Conversation, conversation_flags

if TYPE_CHECKING:
    from ...protocol.prompt import Block
    from ...state.result import TurnResult


@click.command("prompt", cls=AgentCommand, shared=conversation_flags("deny"))
@click.argument("text", required=False)
@click.option(
    "--attach",
    multiple=True,
    metavar="GLOB",
    help="Send a file, or those that match and are not ignored. Quote the pattern. `-` sends "
    "stdin. Repeatable.",
)
@click.option("--json", "as_json", is_flag=True, help="Write each update as a line of JSON.")
@click.option(
    "--progress/--no-progress",
    default=None,
    help="Show tool calls, diffs and the plan on stderr.  [default: in a terminal]",
)
@click.option(
    "--diff/--no-diff",
    default=None,
    help="Write a diff of the files that the turn changed to stdout, and the answer to stderr. "
    "--json names those files in any case, unless you pass --no-diff.",
)
@schema_flag
def command(
    text: str | None,
    attach: tuple[str, ...],
    as_json: bool,
    progress: bool | None,
    diff: bool | None,
    schema: dict[str, object] | None,
    **given: Any,
) -> None:
    """Send TEXT, or else stdin, to an agent, and stream its answer.

    \b
      acp-client prompt "hello" -- opencode acp
      git diff | acp-client prompt "Review this" --attach - --agent claude

    The exit status is 0 when the turn is done, 1 for an error or a turn that ended otherwise, 2 for
    bad usage, 3 for work that was refused or done unasked, 124 for a timeout and 130 for Ctrl-C.
    """
    if diff and schema is not None and not as_json:
        raise click.UsageError("With --schema, stdout is the value alone. Add --json for --diff.")
    patterns = [pattern for pattern in attach if pattern != "-"]
    conversation = Conversation(given)
    asks = conversation.grants.permissions == "ask"
    texts = _read_texts(text, "-" in attach, asks)

    async def end(screen: Screen, result: TurnResult, record: dict[str, object]) -> None:
        files = changes.agents_own(result.changes, conversation.target, screen)
        if not as_json:
            return await changes.show(screen, files)
        record["changes"] = None
        if files is not None:
            record |= await in_thread(lambda: changes_record(files, bool(diff)))
        screen.data(json_line(record))

    async def main() -> int:
        # An answer may quote a diff, even of an edit that was refused, and git would apply it.
        screen = Screen(answers=sys.stderr if diff else None)
        shown = screen.is_live if progress is None else progress
        kind = JsonView if as_json else View if schema is None else ValueView
        view = kind(screen, progress=shown and not as_json, advice=conversation.grants.advice())
        asked = Person(view, Keyboard()).handlers() if asks else None
        try:
            paths = await in_thread(lambda: attachments.find_files(patterns)) if patterns else []
            async with conversation.connect(asked) as client:
                session = await conversation.open(
                    client, "must" if diff else "try" if as_json and diff is None else "no"
                )
                if as_json:
                    screen.data(json_line({"type": "session", "session_id": session.id}))
                    await screen.flush()
                blocks: list[Block] = [*texts, *(attachments.block_for(p, client) for p in paths)]
                try:
                    result = await view.follow(session, blocks if blocks[1:] else texts[0], schema)
                    await end(screen, result, {"type": "result", **result_record(result)})
                finally:
                    if not as_json and (advice := conversation.advice(session)):
                        screen.note(advice, dim=True)
                await screen.flush()
        except AcpError as error:
            await end(screen, error.partial, {"type": "error", **error_record(error)})
            await screen.flush()
            raise
        return judge(result).exit_status

    run(main)


def _read_texts(text: str | None, attach_stdin: bool, asks: bool) -> list[str]:
    is_typed = is_interactive(sys.stdin)
    if text is None and is_typed:
        raise click.UsageError("Give the prompt as an argument, or pipe it in.")
    texts = [] if text is None or text == "-" else [attachments.read_argument(text)]
    if attach_stdin or not texts:
        if asks and not is_typed:
            raise click.UsageError("--permissions ask reads stdin, so the prompt cannot use it.")
        piped = attachments.read_stdin()
        # An attachment, such as a diff, stays exact. A prompt is the same however it was saved.
        texts.append(piped if texts else re.sub(r"\r\n?", "\n", piped).rstrip())
    if not all(piece.strip() for piece in texts):
        raise BadInput("The prompt is empty." if not texts[0].strip() else "Stdin is empty.")
    return texts
