"""The one walk over all that a user's function depends on. It finds their generators and their modules."""

import gc
import io
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType, LazyImportType, ModuleType
from typing import Any, TypeGuard

lazy import cloudpickle

_OUR_PACKAGES = frozenset(["gpcore", "pybads", "pyibs", "pyvbmc"])
_DEAD_ENDS = (ModuleType, LazyImportType, FrameType, logging.Logger, io.IOBase, threading.Thread)
"""These, like a module's namespace, lead to all else in the process. Code reaches into a module by name."""
PICKLING = threading.RLock()
"""Guards cloudpickle's register of modules, which is global."""


def reachable(root: object) -> list[object]:
    """Return what ``root`` holds or its code names, at any depth, short of the code of installed libraries.

    The order follows the structure alone, and so is the same for a copy in another process.
    """
    found: dict[int, object] = {}
    queue = [root]
    while queue:
        if id(item := queue.pop()) not in found:
            found[id(item)] = item
            queue += filter(gc.is_tracked, _referents(item))  # This leaves out numbers, text and arrays.
    return list(found.values())


@contextmanager
def modules_by_value(root: object) -> Iterator[None]:
    """Let cloudpickle copy the code and state of the user's modules that ``root`` depends on."""
    items = reachable(root)
    items += [sys.modules.get(item.__module__) for item in items if isinstance(item, FunctionType | type)]
    with PICKLING, ExitStack() as stack:
        for module in filter(_is_users, items):
            name = module.__name__
            if sys.modules.get(name) is module and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _referents(value: object) -> list[object]:
    if isinstance(value, _DEAD_ENDS) or (isinstance(value, dict) and "__builtins__" in value):
        return []
    if isinstance(value, type):
        is_users = _is_users(sys.modules.get(value.__module__))
        return [*vars(value).values(), *value.__bases__] if is_users else []
    if isinstance(value, FunctionType):
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *_named_by(value)]
    return gc.get_referents(value)


def _named_by(function: FunctionType) -> list[object]:
    """Return the globals that a function names, and what it names in the user's modules."""
    names = list(dict.fromkeys(_names_in(function.__code__)))
    named = _globals_named(function.__globals__, names)
    named += filter(_is_users, map(sys.modules.get, names))  # It may import them when it is called.
    for module in named:  # The list grows by submodules, which are then searched too.
        if _is_users(module):
            known = set(map(id, named))
            named += [item for item in _globals_named(vars(module), names) if id(item) not in known]
    return [item for item in named if not isinstance(item, FunctionType) or _is_near(item, function)]


def _globals_named(namespace: dict[str, Any], names: list[str]) -> list[Any]:
    """Return a module's globals of these names. The user's lazy imports are made, to see what they hold."""
    values = [namespace.get(name) for name in names]
    for i, value in enumerate(values):
        if isinstance(value, LazyImportType) and _is_users(sys.modules.get(namespace.get("__name__", ""))):
            with suppress(ImportError):  # The code may never come to need it.
                values[i] = value.resolve()
    return values


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that code names, in its comprehensions and inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_near(callee: FunctionType, caller: FunctionType) -> bool:
    return callee.__globals__ is caller.__globals__ or _is_users(sys.modules.get(callee.__module__))


def _is_users(module: object) -> TypeGuard[ModuleType]:
    """Return whether a module is neither Python's own, nor ours, nor put in place by an installer."""
    if not isinstance(module, ModuleType):
        return False
    package = module.__name__.partition(".")[0]
    if package in sys.stdlib_module_names or package in _OUR_PACKAGES:
        return False
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    return package == "__main__" or (file is not None and not _is_installed(file, module.__name__))


@cache
def _is_installed(file: str, name: str) -> bool:
    """An installer leaves its records in the folder that it puts packages in."""
    path = Path(file).absolute()
    depth = name.count(".") + (path.stem == "__init__")
    return any(record for root in path.parents[depth : depth + 1] for record in root.glob("*.dist-info"))
