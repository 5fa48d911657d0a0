"""The release, in a module of its own so that any other may read it."""

__version__ = "2.0.0"
