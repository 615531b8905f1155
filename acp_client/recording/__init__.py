"""Writes a connection's traffic to a file, and reads such files and editors' logs back."""

from .format import FORMAT, VERSION, Direction, Record, RecordingError
from .keeping import make_way, numbered
from .masking import Masker
from .reader import find_recordings, is_report, read_recording
from .recorder import Recorder, open_privately

__all__ = [
    "FORMAT",
    "VERSION",
    "Direction",
    "Masker",
    "Record",
    "Recorder",
    "RecordingError",
    "find_recordings",
    "is_report",
    "make_way",
    "numbered",
    "open_privately",
    "read_recording",
]
