import attrs
import psutil
import pytest

from fixtures.processes import HASTY, PATIENT, alive, misbehave, read_line, read_to_end, running
from fixtures.systems import posix_only

DRAINING = attrs.evolve(PATIENT, drain_seconds=0.05)


async def test_nothing_is_left_of_a_stubborn_tree():
    async with running(misbehave("stubborn"), limits=HASTY) as agent:
        pids = (await read_line(agent)).split()
        assert len(alive(pids)) == 5
    assert alive(pids) == []


async def test_orphans_are_stopped_whatever_their_environment():
    async with running(misbehave("dies_with_orphans"), limits=DRAINING) as agent:
        data, error = await read_to_end(agent)
        assert (error.returncode, len(alive(data.split()))) == (7, 2)
    assert alive(data.split()) == []


async def test_an_agent_may_exit_by_itself_and_another_is_spared():
    async with running(misbehave("sleeps"), limits=HASTY) as kept:
        async with running(misbehave("leaves_at_end_of_input")) as agent:
            pids = (await read_line(agent)).split()
        assert (agent.returncode, alive(pids), kept.returncode) == (0, [], None)


@posix_only("sessions")
@pytest.mark.parametrize("failure", [None, SystemError])
async def test_as_on_macos_the_session_finds_orphans_of_a_reaped_command(monkeypatch, failure):
    def environ(_):
        if failure:
            raise failure
        return {}

    def exit_status(popen, block):
        return popen.wait() if block else popen.poll()

    monkeypatch.setattr(psutil.Process, "environ", environ)
    monkeypatch.setattr("acp_client.process.posix._exit_status", exit_status)
    async with running(["sh", "-c", "sleep 120 & echo $!"], limits=DRAINING) as agent:
        pids = (await read_to_end(agent))[0].split()
        assert alive(pids)
        assert not psutil.pid_exists(agent.pid)
    assert alive(pids) == []
