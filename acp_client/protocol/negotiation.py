"""The `initialize` request, and the dialect that its result settles on. No I/O."""

from typing import Any, NamedTuple

from ..base.text import excerpt
from ..base.version import __version__
from ..errors import INVALID_PARAMS, INVALID_REQUEST, UNSUPPORTED_VERSION, ProtocolError, RpcError
from .dialect import Dialect
from .raw import Raw, dig


class Offer(NamedTuple):
    """What is switched on, and so is advertised."""

    read_files: bool
    write_files: bool
    terminals: bool
    forms: bool
    urls: bool
    terminal_sign_in: bool
    meta: Raw | None = None
    capabilities_meta: Raw | None = None
    cursors: bool = False
    suggestions: bool = False
    info: Raw | None = None


def initialize_params(version: int, offer: Offer) -> Raw:
    """For v2, carry both versions' keys, so that a v1 agent still sees what we offer."""
    info = offer.info or {"name": "acp-client", "version": __version__}
    modes: Raw = {mode: {} for mode, on in (("form", offer.forms), ("url", offer.urls)) if on}
    shared: Raw = {"elicitation": modes} if modes else {}
    if offer.capabilities_meta is not None:
        shared["_meta"] = offer.capabilities_meta
    if offer.terminal_sign_in:  # some agents look for it only here
        shared["_meta"] = {"terminal-auth": True, **shared.get("_meta", {})}
    wanted = (("cursors", offer.cursors), ("promptSuggestions", offer.suggestions))
    unstable: Raw = {name: {} for name, on in wanted if on}
    params: Raw = {
        "protocolVersion": version,
        "clientInfo": info,
        "clientCapabilities": {
            "fs": {"readTextFile": offer.read_files, "writeTextFile": offer.write_files},
            "terminal": offer.terminals,
            "auth": {"terminal": offer.terminal_sign_in},
            # The session state keeps all of these.
            "session": {"compaction": {}, "notices": {}, "configOptions": {"boolean": {}}}
            | unstable,
            "plan": {},
            "subagents": {},
            **shared,
        },
    }
    if version == 2:
        auth: Raw = {"auth": {"terminal": {}}} if offer.terminal_sign_in else {}
        session: Raw = {"session": unstable} if unstable else {}
        params |= {"info": info, "capabilities": auth | session | shared}
    if offer.meta is not None:
        params["_meta"] = offer.meta
    return params


def may_retry_as_v1(version: int, error: RpcError) -> bool:
    return version > 1 and error.code in (UNSUPPORTED_VERSION, INVALID_PARAMS, INVALID_REQUEST)


def choose_dialect(asked: int, result: Any) -> Dialect:
    answered = dig(result, "protocolVersion")
    if type(answered) is not int:
        raise ProtocolError("The agent's response to initialize has no integer protocolVersion.")
    # Some v1 agents echo whatever version they are asked for, so the body decides.
    if answered == 1 or (answered == 2 and not {"info", "capabilities"} & result.keys()):
        return Dialect(result)
    if answered == asked == 2:
        from .v2 import DialectV2

        return DialectV2(result)
    advice = "Pass protocol_version=2." if answered == 2 else "This client speaks 1 and 2."
    raise ProtocolError(
        f"The agent answered with protocol version {excerpt(str(answered))} when asked for "
        f"{asked}. {advice}"
    )
