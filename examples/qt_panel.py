"""An editor with an agent panel: streamed answers, a permission dialog and unsaved buffers.

    python examples/qt_panel.py FILE opencode acp

The UI thread never waits for the agent. Calls to the agent are made on a worker, and the worker
and the handlers reach the UI only by signals.
"""

import sys
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from PySide6 import QtCore, QtGui, QtWidgets

import acp_client
from acp_client import AgentMessageChunk, TextContent, ToolCall, printable, sync


class Panel(QtWidgets.QSplitter):
    _posted = QtCore.Signal(object)

    def __init__(self, path: Path, agent: list[str]) -> None:
        super().__init__()
        self._path = path.resolve()
        self._agent = agent
        self._worker = ThreadPoolExecutor(1)
        self._client: sync.Client | None = None
        self._session: sync.Session | None = None
        self._stopping = False
        self._posted.connect(self._run_posted, QtCore.Qt.ConnectionType.QueuedConnection)

        # Plain-text widgets throughout: an agent's words must never be rendered as HTML.
        self.editor = QtWidgets.QPlainTextEdit()
        self.editor.setPlainText(path.read_text(encoding="utf-8-sig"))
        self.transcript = QtWidgets.QPlainTextEdit(readOnly=True)
        self.entry = QtWidgets.QLineEdit(placeholderText="Ask the agent")
        self.entry.returnPressed.connect(self._send)
        self.stop = QtWidgets.QPushButton("Stop")
        self.stop.clicked.connect(self._cancel)
        QtGui.QShortcut(QtGui.QKeySequence.StandardKey.Save, self).activated.connect(self._save)
        side = QtWidgets.QWidget()
        grid = QtWidgets.QGridLayout(side)
        grid.addWidget(self.transcript, 0, 0, 1, 2)
        grid.addWidget(self.entry, 1, 0)
        grid.addWidget(self.stop, 1, 1)
        self.addWidget(self.editor)
        self.addWidget(side)
        self.setWindowTitle(path.name)
        self.resize(900, 420)
        self.setSizes([450, 450])
        self._set_busy(False)

    # On the UI thread.

    @QtCore.Slot(object)
    def _run_posted(self, function: Callable[[], object]) -> None:
        function()

    def _set_busy(self, busy: bool) -> None:
        self.entry.setEnabled(not busy)
        self.stop.setEnabled(busy)
        self.entry.setFocus()

    def _send(self) -> None:
        if text := self.entry.text().strip():
            self.entry.clear()
            self._set_busy(True)
            self._append(f"> {text}\n")
            self._stopping = False
            self._worker.submit(self._converse, text)

    def _append(self, text: str) -> None:
        self.transcript.moveCursor(QtGui.QTextCursor.MoveOperation.End)
        self.transcript.insertPlainText(text)

    def _cancel(self) -> None:
        self._stopping = True
        if self._session is not None:
            QtCore.QThreadPool.globalInstance().start(self._session.cancel)

    def _save(self) -> None:
        self._path.write_text(self.editor.toPlainText(), encoding="utf-8")

    def _replace_text(self, text: str) -> None:
        self.editor.selectAll()
        self.editor.insertPlainText(text)  # unlike setPlainText, this can be undone

    def _open_dialog(
        self, request: acp_client.PermissionRequest, answer: Future[str | bool]
    ) -> QtWidgets.QMessageBox:
        box = QtWidgets.QMessageBox(self)
        box.setAttribute(QtCore.Qt.WidgetAttribute.WA_DeleteOnClose)
        box.setTextFormat(QtCore.Qt.TextFormat.PlainText)
        box.setText(printable("\n".join([request.title, *request.paths])))
        choices: dict[object, str] = {}
        for option in request.options:
            allows = option.kind.startswith("allow")
            role = box.ButtonRole.AcceptRole if allows else box.ButtonRole.RejectRole
            # The label comes from the kind, since the agent could name an approval "Reject".
            button = box.addButton(printable(option.kind).replace("_", " ").capitalize(), role)
            choices[button] = option.option_id
            if not allows:
                box.setDefaultButton(button)
        box.finished.connect(lambda: answer.set_result(choices.get(box.clickedButton(), False)))
        box.setModal(False)
        box.show()
        return box

    def closeEvent(self, event: QtGui.QCloseEvent) -> None:
        self._stopping = True
        QtCore.QThreadPool.globalInstance().start(self._disconnect)
        self._worker.submit(self._disconnect)  # for an agent that is only now starting
        super().closeEvent(event)

    # On other threads.

    def _disconnect(self) -> None:
        if self._client is not None:
            self._client.close()

    def _converse(self, text: str) -> None:
        try:
            if self._session is None or self._session.closed:
                self._disconnect()
                self._client = sync.connect(
                    self._agent, cwd=self._path.parent, permissions=self._ask, files=self
                )
                self._session = self._client.new_session()
            if not self._stopping:
                with self._session.stream([text, self._path]) as turn:
                    while batch := turn.next_batch():
                        self._on_ui(self._append, printable("".join(map(describe, batch))))
                self._on_ui(self._append, printable(f"\n[{turn.result.stop_reason}]\n\n"))
        except acp_client.AcpError as error:
            self._on_ui(self._append, f"\n{error}\n\n")
        finally:
            self._on_ui(self._set_busy, False)

    def _on_ui(self, function: Callable[..., Any], *args: object) -> Future[Any]:
        result: Future[Any] = Future()
        self._posted.emit(lambda: result.set_result(function(*args)))
        return result

    def _ask(self, request: acp_client.PermissionRequest) -> str | bool:
        answer: Future[str | bool] = Future()
        box = self._on_ui(self._open_dialog, request, answer).result()
        either: list[Future[Any]] = [answer, sync.cancellation()]
        wait(either, return_when=FIRST_COMPLETED)
        self._on_ui(lambda: answer.done() or box.reject())
        return answer.result()

    def read_text(self, path: Path) -> str | None:
        """The agent sees the buffer, saved or not. `None` leaves other files to the disk."""
        return self._on_ui(self.editor.toPlainText).result() if path == self._path else None

    def write_text(self, path: Path, text: str) -> bool:
        if path == self._path:
            self._on_ui(self._replace_text, text).result()
        return path == self._path


def describe(update: acp_client.SessionUpdate) -> str:
    match update:
        case AgentMessageChunk(content=TextContent(text=text)):
            return text
        case ToolCall(title=title):
            return f"\n* {title}\n"
    return ""


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: qt_panel.py FILE AGENT [ARGUMENT ...]")
    application = QtWidgets.QApplication([])
    panel = Panel(Path(sys.argv[1]), sys.argv[2:])
    panel.show()
    sys.exit(application.exec())
