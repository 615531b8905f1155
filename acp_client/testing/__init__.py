"""Agents for tests: one that follows a script, and one that replays a recording.

Each name is imported when it is first used, since every pytest run loads this package.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
