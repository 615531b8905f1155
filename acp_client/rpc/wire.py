"""What a peer needs of the driver that runs it. No call here waits."""

from collections.abc import Callable, Set
from typing import Protocol

from ..base.runtime import Runtime, Tasks


class Wire(Protocol):
    runtime: Runtime
    tasks: Tasks
    write: Callable[[bytes | memoryview], int]
    """Takes what it can of a frame, and returns the count."""

    @property
    def watch(self) -> Callable[..., None]:
        """Takes `reading` and `writing`: whether to bring input, and to call for more output."""

    @property
    def secrets(self) -> Set[str]: ...

    def expect_input(self) -> None:
        """Hear that an answer is due. One that comes at once may be read before this returns."""

    def wake_at(self, when: float) -> None:
        """Call the peer's `tick` then, and not at any time that was named before."""

    def hang_up(self, unsent: list[bytes | memoryview]) -> None:
        """Pass these on if the other side takes them soon, and stop it."""

    def describe(self) -> str: ...
