"""Lets a package offer hundreds of names while importing only the modules that get used.

`lazy_loader` will not do where a package has names of its own too: it leaves them out of `dir`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_namespace(
    namespace: dict[str, Any], homes: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, given its globals and the module of each name."""
    package = namespace["__name__"]

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name)
        value = namespace[name] = getattr(import_module(f".{homes[name]}", package), name)
        return value

    return load, lambda: sorted({*namespace, *homes})
