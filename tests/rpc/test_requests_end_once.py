"""A connection is driven through random events beside a naive model of the timer rules."""

import math
import queue
import threading

import attrs
import trio
import trio.testing
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from acp_client import ConnectionClosed, RequestTimeout, RpcError
from fixtures.peer import Outcome, connected

sessions = st.sampled_from(["a", "b", None])
picks = st.integers(0, 100)


@attrs.define
class Expected:
    outcome: Outcome
    session: str | None
    silence: float
    deadline_at: float
    own_traffic: bool
    since: float
    ending: tuple | None = None


class Model:
    def __init__(self):
        self.requests = []
        self.holds = []

    def live(self):
        return [request for request in self.requests if request.ending is None]

    def heard(self, session, now):
        for request in self.live():
            if not request.own_traffic or request.session in (None, session):
                request.since = now

    def released(self, session, now):
        for request in self.live():
            if session in (None, request.session):
                request.since = now

    def advance(self, now):
        for request in self.live():
            held = any(session in (None, request.session) for session, _ in self.holds)
            due = min(request.deadline_at, math.inf if held else request.since + request.silence)
            if due <= now:
                request.ending = due, RequestTimeout


class Requests(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model, self.clock, self.open = Model(), trio.testing.MockClock(), True
        ready = queue.Queue()
        self.thread = threading.Thread(
            target=lambda: trio.run(self.main, ready, clock=self.clock), daemon=True
        )
        self.thread.start()
        self.token = ready.get()

    async def main(self, ready):
        self.done, self.releases = trio.Event(), []
        async with connected() as (self.connection, self.peer), trio.open_nursery() as self.nursery:
            self.connection.add_handler("_ask", self.hold, timeout_ms=math.inf)
            ready.put(trio.lowlevel.current_trio_token())
            await self.done.wait()
            self.nursery.cancel_scope.cancel()

    async def hold(self, params):
        await self.releases[params["n"]].wait()

    def do(self, step):
        async def settled():
            await step()
            await trio.testing.wait_all_tasks_blocked()

        trio.from_thread.run(settled, trio_token=self.token)

    def teardown(self):
        self.token.run_sync_soon(self.done.set)
        self.thread.join()

    @property
    def now(self):
        return self.clock.current_time()

    @precondition(lambda self: self.open)
    @rule(
        session=sessions,
        silence=st.sampled_from([3, 10, math.inf]),
        deadline=st.sampled_from([7, 20, math.inf]),
        own_traffic=st.booleans(),
    )
    def request(self, session, silence, deadline, own_traffic):
        async def step():
            outcome = Outcome(
                self.nursery,
                self.connection.request,
                "_call",
                {"sessionId": session},
                timeout_ms=silence * 1000,
                deadline_ms=deadline * 1000,
                activity="session" if own_traffic else "connection",
            )
            self.model.requests.append(
                Expected(outcome, session, silence, self.now + deadline, own_traffic, self.now)
            )

        self.do(step)

    @precondition(lambda self: self.model.requests)
    @rule(pick=picks, fail=st.booleans())
    def respond(self, pick, fail):
        index = pick % len(self.model.requests)
        request = self.model.requests[index]
        body = {"error": {"code": 1, "message": "no"}} if fail else {"result": index}
        self.do(lambda: self.peer.send(id=index + 1, **body))
        self.model.heard("" if request.ending else request.session, self.now)
        request.ending = request.ending or (self.now, RpcError if fail else index)

    @rule(session=sessions)
    def notify(self, session):
        self.do(lambda: self.peer.send(method="_note", params={"sessionId": session}))
        self.model.heard(session, self.now)

    @rule(noise=st.sampled_from([b"banner\n", b'{"id":1,"result":1}\n', b"\n"]))
    def make_noise(self, noise):
        self.do(lambda: self.peer.write(noise))

    @rule(session=sessions)
    def ask(self, session):
        self.releases.append(trio.Event())
        n = len(self.releases) - 1
        self.do(lambda: self.peer.send(id=n, method="_ask", params={"sessionId": session, "n": n}))
        self.model.heard(session, self.now)
        self.model.holds.append((session, n))

    @precondition(lambda self: self.model.holds)
    @rule(pick=picks)
    def answer(self, pick):
        session, n = self.model.holds.pop(pick % len(self.model.holds))

        async def step():
            self.releases[n].set()

        self.do(step)
        self.model.released(session, self.now)

    @precondition(lambda self: self.model.live())
    @rule(pick=picks)
    def cancel(self, pick):
        request = self.model.live()[pick % len(self.model.live())]

        async def step():
            request.outcome.scope.cancel()

        self.do(step)
        request.ending = self.now, None

    @rule(seconds=st.integers(1, 8))
    def pass_time(self, seconds):
        async def step():
            for _ in range(seconds):
                self.clock.jump(1)
                await trio.testing.wait_all_tasks_blocked()

        self.do(step)
        self.model.advance(self.now)

    @precondition(lambda self: self.open and len(self.model.requests) > 3)
    @rule()
    def close(self):
        self.do(self.connection.aclose)
        self.open = False
        for request in self.model.live():
            request.ending = self.now, ConnectionClosed

    @invariant()
    def each_request_has_ended_just_as_and_when_the_model_says(self):
        for request in self.model.requests:
            outcome = request.outcome
            what = type(outcome.error) if outcome.error else outcome.value
            assert (None if outcome.at is None else (outcome.at, what)) == request.ending
        assert len(self.connection._peer.outgoing.calls) == len(self.model.live())


TestRequests = Requests.TestCase
TestRequests.settings = settings(
    derandomize=True, deadline=None, database=None, max_examples=60, stateful_step_count=40
)
