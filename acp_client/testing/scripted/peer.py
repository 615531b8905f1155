"""One connection of a scripted agent: what was agreed, and what the agent is waiting for."""

from __future__ import annotations

import itertools
from collections import Counter

import trio

from ...protocol.features import PATHS, Feature, is_advertised
from ...protocol.raw import Raw
from ...rpc.call import CANCEL_REQUEST
from ..script.script import Script
from ..wire import Wire
from . import spelling
from .store import SavedSession, Store


class Peer:
    def __init__(
        self, wire: Wire, script: Script, store: Store, *, is_process: bool = False
    ) -> None:
        self.is_process = is_process
        """Otherwise its clock may be a mock one, which would not wait for real I/O."""
        self.wire = wire
        self.script = script
        self.store = store
        self.version = 1
        self.advertised: Raw | None = None
        self.client_capabilities: object = None
        self.signed_in = not script.auth
        self.sessions: dict[str, SavedSession] = {}
        self.unclaimed: Counter[str] = Counter()
        """Messages by method that no `WaitFor` has taken yet."""
        self.changed = trio.lowlevel.ParkingLot()
        self._ids = itertools.count()
        self._asked: dict[str, tuple[str, list[Raw]]] = {}

    def supports(self, feature: Feature) -> bool:
        return is_advertised(self.advertised, PATHS[feature][self.version - 1])

    def is_offered(self, capability: str, *, in_v2: bool | None = None) -> bool:
        """Say whether the client has a capability. `in_v2` is the answer where v2 has no gate."""
        if self.version == 2 and in_v2 is not None:
            return in_v2
        return is_advertised(self.client_capabilities, capability)

    def report(self, session_id: object, update: Raw) -> None:
        plan_ids = update["sessionUpdate"] == "plan" and self.is_offered("plan", in_v2=True)
        self.send_update(session_id, spelling.update(update, self.version, plan_ids))

    def send_update(self, session_id: object, update: object) -> None:
        self.wire.send(method="session/update", params={"sessionId": session_id, "update": update})

    def post(self, method: str, params: object, request_id: object = None) -> object:
        """Send a request without waiting, and return its id."""
        request_id = next(self._ids) if request_id is None else request_id
        self._asked[repr(request_id)] = method, []
        self.wire.send(
            id=request_id, method=method, **({} if params is None else {"params": params})
        )
        return request_id

    async def ask(self, method: str, params: object, request_id: object = None) -> Raw:
        """Send a request, and return the whole response."""
        request_id = self.post(method, params, request_id)
        _, responses = self._asked[repr(request_id)]
        try:
            while not responses:
                await self.changed.park()
        except trio.Cancelled:
            if self.version == 2 and not responses:
                self.wire.send(method=CANCEL_REQUEST, params={"requestId": request_id})
            raise
        return responses[0]

    def take_answer(self, response: Raw) -> str | None:
        """Hand a response to whoever asked, and return the method that it answers."""
        method, responses = self._asked.pop(repr(response.get("id")), (None, []))
        responses.append(response)
        return method
