"""A table's cells, which hold whatever someone typed, read as numbers, lists and objects."""

import ast
import json
import math
import re
from contextlib import suppress
from typing import Any

NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
YES_OR_NO = {"true": True, "yes": True, "y": True, "x": True, "false": False, "no": False, "n": False}
NUMPY_CONSTANTS = {"nan": "None", "np.True_": "True", "np.False_": "False"}
# The parts of a list as Python or NumPy prints it. A closing quote is optional, so that no text is scanned twice.
PRINTED_PART = re.compile(
    r"""(?P<skipped>,\s*dtype=[^)]*+|(?:array|np\.\w++)(?=\())"""
    r"""|(?P<value>u?'(?:[^'\\]|\\.)*+'?|u?"(?:[^"\\]|\\.)*+"?|[^\s'",:()\[\]{}]++)"""
    r"|(?P<opening>[(\[{])|(?P<closing>[)\]}])|[,:]"
)


class Choices(list[str]):
    """The classes that were ticked for a row. Unlike plain lists, these mean classification if every row has one."""


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_number(cell: Any) -> float | None:
    """A finite number, written with a decimal point or comma."""
    text = str(cell).strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def as_yes_or_no(cell: Any) -> bool | None:
    """1, `true`, `yes` or `x`, or their opposites. None for anything else."""
    number = as_number(cell)
    return bool(number) if number in (0, 1) else YES_OR_NO.get(str(cell).strip().casefold())


def as_literal(cell: Any) -> Any:
    """The list or object that a cell holds as text, written as JSON, by Python or by NumPy. Or else the cell itself."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(("[", "{", "('")):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        value = ast.literal_eval(_as_python(text))
        if isinstance(value, dict):
            return value
        if isinstance(value, list | tuple | set) and ... not in value:
            return sorted(value, key=str) if isinstance(value, set) else list(value)
    return cell


def _as_python(text: str) -> str:
    """Add the commas that NumPy leaves out. Python would read `['a' 'b']` as `['ab']`."""
    parts, after_value = [], False
    for match in PRINTED_PART.finditer(text):
        if match.lastgroup != "skipped":
            needs_comma = after_value and match.lastgroup in ("value", "opening")
            parts.append("," * needs_comma + NUMPY_CONSTANTS.get(match[0], match[0]))
            after_value = match.lastgroup in ("value", "closing")
    return "".join(parts)
