"""The table of our calls, and the matching of responses to them."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from typing import Any

from ..base.text import as_text, excerpt
from ..errors import ProtocolError, RpcError
from .call import Call

logger = logging.getLogger("acp_client")


class Outgoing:
    def __init__(self, mask: Callable[[str], str]) -> None:
        self.last_id = 0
        self.calls: dict[Call, None] = {}
        self.unanswered: dict[int, Call] = {}
        self._mask = mask

    def add(self, call: Call) -> None:
        self.last_id = call.id
        self.unanswered[call.id] = call
        self.calls[call] = None

    def remove(self, call: Call) -> None:
        self.unanswered.pop(call.id, None)
        self.calls.pop(call, None)

    def claim(self, request_id: object) -> Call | None:
        """Take the unanswered call that `request_id` names beyond doubt."""
        if type(request_id) is not int:
            if (isinstance(request_id, str) and re.fullmatch(r"[1-9][0-9]{0,17}", request_id)) or (
                isinstance(request_id, float) and request_id.is_integer()
            ):
                request_id = int(request_id)
            else:
                return None
        return self.unanswered.pop(request_id, None)

    def respond(self, message: dict[str, Any]) -> Call | None:
        """Give a response to its call, and return that."""
        error, request_id = message.get("error"), message["id"]
        call = self.claim(request_id)
        if call is None:
            about = "" if error is None else f": {self._quote(error)}"
            if type(request_id) is int and 0 < request_id <= self.last_id:
                logger.info("A late or repeated response to id %s%s", request_id, about)
            else:
                logger.warning("A response to the unknown id %s%s", self._quote(request_id), about)
        elif error is None:
            if "result" in message:
                call.answered(message["result"])
            else:
                self.fail(call, "has neither a result nor an error")
        elif isinstance(error, dict) and type(error.get("code")) is int:
            text = as_text(error.get("message", ""))
            call.failed(RpcError(error["code"], text, error.get("data"), mask=self._mask))
        else:
            self.fail(call, f"has an error without an integer code: {self._quote(error)}")
        return call

    def fail(self, call: Call, fault: str) -> None:
        call.failed(ProtocolError(f"The agent's response to {call.method} (id {call.id}) {fault}."))

    def _quote(self, value: object) -> str:
        return excerpt(self._mask(as_text(value)))
