"""Loggers whose verbosity belongs to one solver, and that leave the application's logging alone."""

import logging


class SolverLogger(logging.Logger):
    """A private logger under the shared one of the same name, whose handlers and level also apply.

    Until the application gives the root logger a handler, bare messages are printed to standard output.
    """

    def __init__(self, name: str, level: int = logging.INFO) -> None:
        super().__init__(name, level)
        self.parent = self._shared = logging.getLogger(name)

    def isEnabledFor(self, level: int) -> bool:
        silenced = self.disabled or self._shared.disabled or level <= logging.root.manager.disable
        return not silenced and level >= max(self.level, self._shared.level)

    def callHandlers(self, record: logging.LogRecord) -> None:
        if self.propagate and self._shared.propagate and not logging.root.handlers:
            print(record.getMessage(), flush=True)
        if self.hasHandlers():
            super().callHandlers(record)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.name, self.level)
