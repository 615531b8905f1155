import inspect

import pytest

import acp_client
from acp_client import aio, pool, sync, unstable
from acp_client.aio import _unstable as aio_unstable
from acp_client.sync import _unstable as sync_unstable

CLASSES = [
    *(getattr(acp_client, name) for name in ("Client", "Session", "Turn", "Updates", "Connection")),
    *(pool.Pool, pool.PooledSession, pool.Outcomes, unstable.Unstable),
]
FOR_THE_READER = {"put", "end"}
BRIDGES = pytest.mark.parametrize("bridge", [sync, aio], ids=["sync", "aio"])


def public(core):
    names = {name for name in dir(core) if not name.startswith("_")} - FOR_THE_READER
    if core is acp_client.Connection:  # Its docstring lists the part that is for users.
        return {name for name in names if f"`{name}`" in core.__doc__}
    return names


def counterpart(bridge, core):
    if core is unstable.Unstable:
        bridge = sync_unstable if bridge is sync else aio_unstable
    return getattr(bridge, core.__name__)


def shape(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@BRIDGES
@pytest.mark.parametrize("core", CLASSES, ids=lambda core: core.__name__)
def test_every_public_member_has_its_counterpart(bridge, core):
    view = counterpart(bridge, core)
    assert public(core) <= set(dir(view))
    for name in public(core):
        theirs, ours = getattr(core, name), getattr(view, name)
        if isinstance(theirs, property):
            assert isinstance(ours, property), name
        else:
            assert shape(ours) == shape(theirs), name
            is_async = bridge is aio and inspect.iscoroutinefunction(theirs)
            assert inspect.iscoroutinefunction(ours) == is_async, name


@BRIDGES
def test_the_ways_in_take_the_same_arguments(bridge):
    for core in (acp_client.open_client, acp_client.open_connection, pool.open_pool):
        assert shape(getattr(bridge, core.__name__)) == shape(core)


@BRIDGES
def test_methods_keep_their_documentation(bridge):
    assert bridge.Session.prompt.__doc__ == acp_client.Session.prompt.__doc__
