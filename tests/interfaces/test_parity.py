import inspect

import pytest

import acp_client
from acp_client import aio, sync
from acp_client.api.unstable import Unstable
from acp_client.sync import client as sync_client

NAMES = ["Client", "Session", "Turn", "Updates", "Events", "Connection"]
NAMES += ["Pool", "PooledSession", "Outcomes"]
PAIRS = [(getattr(acp_client, name), getattr(sync, name)) for name in NAMES]
PAIRS.append((Unstable, sync_client.Unstable))


def public(cls):
    return {name for name in dir(cls) if not name.startswith("_")}


def shape(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", NAMES)
def test_asyncio_has_the_classes_of_trio(name):
    assert getattr(aio, name) is getattr(acp_client, name)


@pytest.mark.parametrize(("awaited", "blocking"), PAIRS, ids=lambda cls: cls.__name__)
def test_every_public_member_has_its_blocking_form(awaited, blocking):
    assert public(awaited) <= public(blocking)
    for name in public(awaited):
        theirs, ours = getattr(awaited, name), getattr(blocking, name)
        if isinstance(theirs, property):
            assert isinstance(ours, property), name
        else:
            assert shape(ours) == shape(theirs), name
            assert not inspect.iscoroutinefunction(ours), name


@pytest.mark.parametrize("module", [sync, aio], ids=["sync", "aio"])
def test_the_ways_in_take_the_same_arguments(module):
    for name in ("open_client", "open_connection", "open_pool"):
        assert shape(getattr(module, name)) == shape(getattr(acp_client, name))


def test_methods_keep_their_documentation():
    assert sync.Session.prompt.__doc__ == acp_client.Session.prompt.__doc__
