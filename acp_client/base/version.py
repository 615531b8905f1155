"""The release, as packaged and as told to agents."""

__version__ = "0.1.0"
