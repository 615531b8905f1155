"""A Neovim remote plugin: `:Agent PROMPT`, `:AgentStop`, `:AgentDiff` and `:AgentUndo`.

docs/editor.md says how to install it. Neovim never waits for the agent, and other threads reach it
only through `async_call`.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import pynvim

import acp_client
from acp_client import AcpError, Message, StateView, ToolCallState, content, printable, sync
from acp_client.state.events import Event


@pynvim.plugin
class Agent:
    def __init__(self, nvim: pynvim.Nvim) -> None:
        self.nvim = nvim
        self.worker = ThreadPoolExecutor(1)  # so prompts and undos run in the order given
        self.view = StateView()
        self.client = self.session = self.pane = None
        self.turns = []

    @pynvim.command("Agent", nargs=1, range="%", sync=True)
    def prompt(self, args: list[str], lines: list[int]) -> None:
        """Send the prompt with the buffer, saved or not, or with the lines of a range."""
        buffer, prompt = self.nvim.current.buffer, [args[0]]
        if buffer.name and not buffer.options["buftype"]:
            prompt.append(content.buffer(buffer.name, "\n".join(buffer) + "\n", tuple(lines)))
        if self.pane is None:
            self.pane = self.split("markdown")
        agent = self.nvim.vars.get("agent_command", ["opencode", "acp"])
        self.run(self.take_turn, agent, self.nvim.funcs.getcwd(), prompt)

    @pynvim.command("AgentStop")
    def stop(self) -> None:
        if self.session:
            self.session.cancel()

    @pynvim.command("AgentDiff", sync=True)
    def diff(self) -> None:
        if self.turns:
            self.split("diff")[:] = self.turns[-1].diff().split("\n")

    @pynvim.command("AgentUndo")
    def undo(self) -> None:
        self.run(self.revert)

    # On other threads.

    def run(self, work: Callable[..., None], *args: object) -> None:
        def ended(future: Future[None]) -> None:
            if error := future.exception():
                self.nvim.async_call(self.nvim.err_write, printable(f"{error}\n"))
            self.nvim.async_call(self.nvim.command, "checktime")  # reload what has changed

        self.worker.submit(work, *args).add_done_callback(ended)

    def take_turn(self, agent: list[str], folder: str, prompt: acp_client.Prompt) -> None:
        self.client = self.client or sync.connect(agent, cwd=folder, permissions=self.ask)
        if self.client.closed:
            self.client.restart()
        if self.session is None:
            self.session = self.client.new_session(track_changes=True)
            threading.Thread(target=self.watch, daemon=True).start()
        try:
            changes = self.session.prompt(prompt).changes
        except AcpError as error:
            self.turns += filter(None, [error.partial.changes])
            raise
        self.turns += filter(None, [changes])

    def revert(self) -> None:
        if self.turns:
            self.turns[-1].revert()
            self.turns.pop()

    def watch(self) -> None:
        with self.session.events() as feed:
            while batch := feed.next_batch():
                self.nvim.async_call(self.draw, batch)

    def ask(self, request: acp_client.PermissionRequest) -> bool:
        answer = Future()
        text = printable("\n".join([request.title, *request.paths]))
        confirm = self.nvim.funcs.confirm
        self.nvim.async_call(lambda: answer.set_result(confirm(text, "&Allow\n&Refuse", 2)))
        return answer.result() == 1

    # On Neovim's thread.

    def split(self, filetype: str) -> pynvim.api.Buffer:
        self.nvim.command(f"vnew | setlocal buftype=nofile nomodeline filetype={filetype}")
        buffer = self.nvim.current.buffer
        self.nvim.command("wincmd p")
        return buffer

    def draw(self, batch: list[Event]) -> None:
        for event in batch:
            self.view.apply(event)
        rows = []
        for entry in self.view.entries.values():
            if isinstance(entry, ToolCallState):
                rows.append(f"[{entry.status}] {entry.title}")
            elif isinstance(entry, Message) and entry.role != "thought":
                rows.append("> " * (entry.role == "user") + entry.text)
        rows.append(f"({self.view.settings['activity']})")
        self.pane[:] = printable("\n".join(rows)).split("\n")
