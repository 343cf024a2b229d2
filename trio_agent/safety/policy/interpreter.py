"""Run a Starlark file within limits, and say where it went wrong."""

import ast
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from .errors import RulesError

TIME_LIMIT = 2.0  # seconds for one file
MAX_CALL_DEPTH = 50
MAX_SYNTAX_DEPTH = 1000
_ALWAYS_SHALLOW_CHARS = 6 * MAX_SYNTAX_DEPTH

_CHAINS = (ast.BoolOp, ast.ListComp, ast.DictComp, ast.comprehension)
"""Python lists their parts side by side, where Starlark nests them."""


def run_starlark(path: Path, text: str, functions: Mapping[str, Callable[..., None]]) -> None:
    try:
        import starlark
    except ImportError as error:
        raise RulesError(
            f"{path}: Reading rules needs Starlark. Install trio-agent with its `rules` extra."
        ) from error

    _check_depth(path, text)
    deadline = time.monotonic() + TIME_LIMIT

    def overdue() -> bool:
        return time.monotonic() > deadline

    module, dialect = starlark.Module(), starlark.Dialect.extended()
    dialect.enable_f_strings, dialect.enable_load = True, False
    for name, function in functions.items():
        module.add_callable(name, function)
    options = starlark.EvalOptions(check_cancelled=overdue, max_callstack_size=MAX_CALL_DEPTH)
    try:
        program = starlark.parse("rules", text, dialect)
        starlark.eval_with(options, module, program, starlark.Globals.standard())
    except starlark.StarlarkError as error:
        place = re.search(r"^ *--> rules(:\d+)", str(error), re.M)
        fault = f"It ran for more than {TIME_LIMIT:g} seconds." if overdue() else _fault(str(error))
        raise RulesError(f"{path}{place[1] if place else ''}: {fault}") from error
    except (RecursionError, ValueError) as error:  # values cross into Python as JSON
        raise RulesError(f"{path}: A value is too large or nested too deeply.") from error


def _check_depth(path: Path, text: str) -> None:
    """Starlark crashes the process on a very deep expression. Python's parser does not."""
    try:
        # Python would warn of an unknown escape, and no thread can safely silence warnings.
        too_deep = _depth(ast.parse(re.sub(r"\\.", "__", text))) > MAX_SYNTAX_DEPTH
    except (MemoryError, RecursionError, SyntaxError, ValueError) as error:
        too_deep = isinstance(error, MemoryError | RecursionError) or "too many" in str(error)
        if isinstance(error, SyntaxError) and not too_deep and len(text) > _ALWAYS_SHALLOW_CHARS:
            # Starlark words it better, but could crash on what comes before the mistake.
            raise RulesError(f"{path}:{error.lineno}: Parse error: {error.msg}") from error
    if too_deep:
        raise RulesError(f"{path}: An expression is nested too deeply.")


def _depth(tree: ast.AST) -> int:
    deepest, pending = 0, [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        children = list(ast.iter_child_nodes(node))
        depth += len(children) if isinstance(node, _CHAINS) else 1
        deepest = max(deepest, depth)
        pending += ((child, depth) for child in children)
    return deepest


def _fault(report: str) -> str:
    found = re.search(r"^error: (?:(?:Value|Type)Error: )?(?:Declarations\.)?(.*)", report, re.M)
    return found[1] if found else report.strip()
