"""The name by which pickled results that users already hold refer to :class:`LazyPickle`. It must stay."""

from gpcore.blackbox.lazy_pickle import LazyPickle as Sealed

__all__ = ["Sealed"]
