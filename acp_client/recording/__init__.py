"""Writes a connection's traffic to a file, and reads such files and editors' logs back."""

from .format import FORMAT, VERSION, Direction, Record, RecordingError
from .masking import Masker
from .reader import find_recordings, read_recording
from .recorder import Recorder

__all__ = [
    "FORMAT",
    "VERSION",
    "Direction",
    "Masker",
    "Record",
    "Recorder",
    "RecordingError",
    "find_recordings",
    "read_recording",
]
