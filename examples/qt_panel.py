"""An agent panel: the conversation, its questions, and Accept and Reject for each changed file.

    python examples/qt_panel.py FOLDER opencode acp

The conversation is drawn from `session.events()` alone. The UI thread never waits for the agent,
and other threads reach it only through `post`. docs/editor.md explains each part.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from PySide6 import QtCore, QtGui, QtWidgets

import acp_client
from acp_client import AcpError, Message, ToolCallState, printable, sync
from acp_client.state import events

PLAIN = QtCore.Qt.TextFormat.PlainText  # an agent's words must never be rendered as HTML
HELD = QtCore.Qt.ItemDataRole.UserRole


class Review(QtWidgets.QWidget):
    """The changed files that wait for a verdict, the latest first."""

    def __init__(self, run: Callable[..., None]) -> None:
        super().__init__()
        self._run = run
        self.files = QtWidgets.QListWidget(maximumHeight=70)
        self.files.currentItemChanged.connect(self._show)
        self.diff = QtWidgets.QPlainTextEdit(readOnly=True, font=QtGui.QFont("monospace"))
        self.accept = QtWidgets.QPushButton("Accept", enabled=False)
        self.accept.clicked.connect(lambda: self._drop(self.files.currentItem()))
        self.reject = QtWidgets.QPushButton("Reject", enabled=False)
        self.reject.clicked.connect(self._reject)
        grid = QtWidgets.QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.files, 0, 0, 1, 2)
        grid.addWidget(self.diff, 1, 0, 1, 2)
        grid.addWidget(self.accept, 2, 0)
        grid.addWidget(self.reject, 2, 1)

    def add(self, changes: acp_client.Changes) -> None:
        for change in reversed(changes):
            item = QtWidgets.QListWidgetItem(printable(f"{change.name} ({change.kind})"))
            item.setData(HELD, (change.diff, partial(changes.revert, change)))
            self.files.insertItem(0, item)
        self.files.setCurrentRow(0)

    def _show(self, item: QtWidgets.QListWidgetItem | None) -> None:
        self.diff.setPlainText(item.data(HELD)[0]() if item else "")
        self.accept.setEnabled(item is not None)
        self.reject.setEnabled(item is not None)

    def _reject(self) -> None:
        item = self.files.currentItem()
        self._run(item.data(HELD)[1], then=lambda _: self._drop(item))

    def _drop(self, item: QtWidgets.QListWidgetItem) -> None:
        self.files.takeItem(self.files.row(item))


class Panel(QtWidgets.QWidget):
    posted = QtCore.Signal(object)
    client: sync.Client | None = None
    session: sync.Session

    def __init__(self, folder: str, agent: list[str]) -> None:
        super().__init__()
        self.posted.connect(self._call, QtCore.Qt.ConnectionType.QueuedConnection)
        self._worker = ThreadPoolExecutor(1)
        self._view = acp_client.StateView()
        self.transcript = QtWidgets.QListWidget(wordWrap=True)
        self.transcript.setVerticalScrollMode(self.transcript.ScrollMode.ScrollPerPixel)
        self.review = Review(self.run)
        self.entry = QtWidgets.QLineEdit(placeholderText="Ask the agent", enabled=False)
        self.entry.returnPressed.connect(self._send)
        self.stop = QtWidgets.QPushButton("Stop", enabled=False)
        self.stop.clicked.connect(lambda: self.run(self.session.cancel))
        self.restart = QtWidgets.QPushButton("Restart", visible=False)
        self.restart.clicked.connect(lambda: self.run(self._restart))
        self.status = QtWidgets.QLabel("starting", textFormat=PLAIN)
        self.problem = QtWidgets.QLabel(textFormat=PLAIN, wordWrap=True)
        grid = QtWidgets.QGridLayout(self)
        grid.addWidget(self.transcript, 0, 0, 1, 2)
        grid.addWidget(self.entry, 1, 0)
        grid.addWidget(self.stop, 1, 1)
        grid.addWidget(self.restart, 2, 1)
        grid.addWidget(self.review, 0, 2, 2, 1)
        grid.addWidget(self.status, 2, 0)
        grid.addWidget(self.problem, 2, 2)
        grid.setColumnStretch(0, 3)
        grid.setColumnStretch(2, 4)
        self.resize(780, 310)
        self.run(partial(self._connect, folder, agent))

    # On any thread.

    def post(self, function: Callable[..., object], *args: object) -> None:
        self.posted.emit(partial(function, *args))

    def run(self, work: Callable[[], object], then: Callable[[Any], None] | None = None) -> None:
        """Make a blocking call on the worker, and hand its result to `then` on the UI thread."""
        self._worker.submit(work).add_done_callback(partial(self.post, self._settle, then))

    def disconnect_agent(self) -> None:
        self._worker.shutdown()
        if self.client:
            self.client.close()

    # On other threads.

    def _connect(self, folder: str, agent: list[str]) -> None:
        self.client = sync.connect(agent, cwd=folder, permissions=self._ask)
        self.session = self.client.new_session(track_changes=True)
        threading.Thread(target=self._watch, daemon=True).start()

    def _restart(self) -> None:
        assert self.client
        for error in self.client.restart().values():
            raise error  # the agent has lost the session

    def _watch(self) -> None:
        with self.session.events() as feed:
            while batch := feed.next_batch():
                self.post(self._draw, batch)

    def _ask(self, request: acp_client.PermissionRequest) -> str | bool:
        answer: Future[str | bool] = Future()
        withdrawn: Future[Any] = sync.cancellation()
        self.post(self._open_dialog, request, answer, withdrawn)
        wait([answer, withdrawn], return_when=FIRST_COMPLETED)
        return answer.done() and answer.result()

    # On the UI thread.

    @QtCore.Slot(object)
    def _call(self, function: Callable[[], object]) -> None:
        function()

    def _settle(self, then: Callable[[Any], None] | None, future: Future[Any]) -> None:
        error = future.exception()
        self.problem.setText(printable(str(error or "")))
        if then and not error:
            then(future.result())

    def _send(self) -> None:
        if text := self.entry.text().strip():
            self.entry.clear()
            self.session.submit(text).add_done_callback(partial(self.post, self._end_turn))

    def _end_turn(self, future: Future[acp_client.TurnResult]) -> None:
        self._settle(None, future)
        error = future.exception()
        result = error.partial if isinstance(error, AcpError) else future.result()
        if result.changes:
            self.review.add(result.changes)

    def _draw(self, batch: list[events.Event]) -> None:
        view, rows = self._view, self.transcript
        for event in batch:
            view.apply(event)
        touched = {getattr(event, "index", -1) for event in batch}
        if any(isinstance(event, events.Snapshot | events.EntryDropped) for event in batch):
            rows.clear()
            touched = set(view.entries)
        rows.addItems([""] * (len(view.entries) - rows.count()))
        for index in touched & view.entries.keys():
            row = rows.item(index - next(iter(view.entries)))
            row.setText(printable(describe(view.entries[index])))
        rows.scrollToBottom()
        facts = [view.settings[name] for name in ("activity", "model", "mode")]
        self.status.setText(printable(" | ".join(filter(None, facts))))
        self.entry.setEnabled(not view.closed)
        self.restart.setVisible(view.closed)
        self.stop.setEnabled(view.settings["activity"] != "idle")

    def _open_dialog(
        self, request: acp_client.PermissionRequest, answer: Future[str | bool], gone: Future[None]
    ) -> None:
        text = printable("\n".join([request.title, *request.paths]))
        box = QtWidgets.QMessageBox(self, text=text, textFormat=PLAIN, modal=False)
        box.setAttribute(QtCore.Qt.WidgetAttribute.WA_DeleteOnClose)
        choices: dict[object, str] = {}
        for option in request.options:
            allows = option.kind.startswith("allow")
            role = box.ButtonRole.AcceptRole if allows else box.ButtonRole.RejectRole
            # The label comes from the kind, since the agent could name an approval "Reject".
            label = option.name if request.is_question else option.kind.replace("_", " ")
            button = box.addButton(printable(label).capitalize(), role)
            choices[button] = option.option_id
            if not allows:
                box.setDefaultButton(button)
        box.finished.connect(lambda: answer.set_result(choices.get(box.clickedButton(), False)))
        gone.add_done_callback(lambda _: self.post(lambda: answer.done() or box.reject()))
        box.show()


def describe(entry: acp_client.Entry) -> str:
    match entry:
        case Message(role="user", text=text):
            return f"> {text}"
        case Message(role="agent", text=text):
            return text
        case ToolCallState(title=title, status=status):
            return f"[{status}] {title}"
    return "..."


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: qt_panel.py FOLDER AGENT [ARGUMENT ...]")
    application = QtWidgets.QApplication([])
    panel = Panel(sys.argv[1], sys.argv[2:])
    panel.show()
    application.exec()
    panel.disconnect_agent()
