"""Options from an ``.ini`` file. Values are read as data: literals, and arithmetic on ``D``."""

import ast
import configparser
import math
import operator
from collections.abc import Callable, Mapping
from pathlib import Path

from gpcore.blackbox.storage import PathLike
from pyvbmc.vbmc.retired_options import RETIRED

OPERATIONS: dict[object, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    **{f.__name__: f for f in (int, min, max, round, math.ceil, math.floor, math.sqrt)},
}


def read_options_file(path: PathLike | None, D: int) -> dict[str, object]:
    """Return the options in all sections of the file, if there is one."""
    if path is None:
        return {}
    if isinstance(path, Mapping):
        raise TypeError("options_path got a dict. In VBMC, unlike BADS, options is the seventh argument.")
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(Path(path).expanduser().read_text(encoding="utf-8-sig"), str(path))
    except (configparser.Error, UnicodeDecodeError) as error:
        raise ValueError(
            f"options_path must be a UTF-8 file of 'name = value' lines under a [section] header: {error}"
        ) from error
    texts = {name: text for section in parser.values() for name, text in section.items()}
    return {name: text if name in RETIRED else _parse(name, text, D) for name, text in texts.items()}


def _parse(name: str, text: str, D: int) -> object:
    constants = {"D": D, "inf": math.inf, "nan": math.nan, "true": True, "false": False}
    try:
        return _value(ast.parse(text, mode="eval").body, constants)
    except SyntaxError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError:
        if name in ("display", "on_failure") or name.startswith("log_file"):  # Text without its quotes.
            return text
        raise ValueError(
            f"In options_path, {name} = {text:.200} is not a literal or arithmetic on D. The file is never "
            "run as Python: pass other values in `options`."
        ) from None


def _value(node: ast.expr, constants: Mapping[str, object]) -> object:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, constants) for item in items]
        case ast.UnaryOp(op=op, operand=operand):
            return _apply(type(op), [operand], constants)
        case ast.BinOp(left=left, op=op, right=right):
            return _apply(type(op), [left, right], constants)
        case ast.Call(func=function, args=arguments, keywords=[]):
            return _apply(_name(function), arguments, constants)
    return constants[_name(node)]


def _apply(operation: object, operands: list[ast.expr], constants: Mapping[str, object]) -> object:
    values = [_value(operand, constants) for operand in operands]
    if not all(isinstance(value, int | float) for value in values):
        raise TypeError(values)
    return OPERATIONS[operation](*values)


def _name(node: ast.expr) -> str:
    return ast.unparse(node).removeprefix("np.").removeprefix("math.")
