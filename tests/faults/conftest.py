"""A test that takes `stack` runs once on each stack that its `stacks` mark allows."""

import functools

import pytest

from fixtures.stacks import Stack, choose


def pytest_configure(config):
    config.addinivalue_line("markers", "stacks(version, process, without): where a test applies")


def pytest_generate_tests(metafunc):
    if "stack" in metafunc.fixturenames:
        marks = reversed(list(metafunc.definition.iter_markers("stacks")))
        options = {key: value for mark in marks for key, value in mark.kwargs.items()}
        metafunc.parametrize("stack", choose(**options), ids=str, indirect=True)


def pytest_itemcollected(item):
    # The stack, not pytest-trio, runs the test: for `sync` and `aio`, on the library's trio thread.
    if "stack" in item.fixturenames:
        test = item.obj
        item.obj = lambda **fixtures: fixtures["stack"].run(functools.partial(test, **fixtures))


@pytest.fixture
def stack(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Stack(request.param, monkeypatch)
