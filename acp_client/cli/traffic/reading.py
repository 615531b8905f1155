"""What `show` and `diff` share in reading a whole recording."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Millions of objects are made and all are kept, so looking for garbage only takes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
