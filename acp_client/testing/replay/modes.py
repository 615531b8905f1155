"""Follows the sessions' modes through a replay, so that a client may open them in another.

Whether a client switches the mode of a new session depends on its permission policy, which need
not be the recorded client's.
"""

from __future__ import annotations

from typing import Any

from ...protocol.raw import Raw, dig, items, session_id_of


class Modes:
    def __init__(self) -> None:
        self._options: dict[str | None, list[Any]] = {}
        """The config options of each session that is set up and has had no prompt since."""

    def note(self, request: Raw, result: object = None) -> None:
        """Take in a request that was matched, and later the same with its result."""
        method, session_id = request["method"], session_id_of(request.get("params"))
        options = items(dig(result, "configOptions"))
        if method == "session/prompt":
            self._options.pop(session_id, None)
        elif method in ("session/new", "session/load", "session/resume", "session/fork"):
            self._options[session_id_of(result) or session_id] = options
        elif options and session_id in self._options:
            self._options[session_id] = options

    def switch(self, message: Raw) -> object:
        """Return the mode that a request opens its session in, or None if it does no such thing."""
        params: Any = message.get("params")
        session_id = session_id_of(params)
        if session_id is None or session_id not in self._options or "id" not in message:
            return None
        if message.get("method") == "session/set_mode":
            return params.get("modeId")
        if message.get("method") == "session/set_config_option":
            for option in self._options[session_id]:
                if _is_set_by(option, params) and "mode" in (option.get("category"), _id(option)):
                    return params.get("value")
        return None

    def grant(self, switch: Raw) -> Raw:
        """Return the result that the agent would have given."""
        if switch["method"] == "session/set_mode":
            return {}
        params = switch["params"]
        options = self._options[params["sessionId"]]
        options[:] = [
            {**option, "currentValue": params["value"]} if _is_set_by(option, params) else option
            for option in options
        ]
        return {"configOptions": options}


def _id(option: Raw) -> object:
    return option.get("configId", option.get("id"))


def _is_set_by(option: object, params: Raw) -> bool:
    return isinstance(option, dict) and _id(option) == params.get("configId")
