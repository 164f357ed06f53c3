"""Runs source code as the main module, for a script, a single cell and a kernel alike.

Every program pays for compiling this, so what few of them need is in other modules.
"""

import _ast
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any

    from .figures import Figures

CO_COROUTINE = 0x80


class Session:
    """The program's variables, event loop and figures."""

    def __init__(self, out: str) -> None:
        self.loader = sys.modules["__main__"]
        self.main = sys.modules["__main__"] = type(sys)("__main__")
        vars(self.main).update(__builtins__=sys.modules["builtins"], __annotations__={})
        self.out = out
        self.figures: Figures | None = None
        self.loop: AbstractEventLoop | None = None
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Any":
        """As an import hook, arranges for pyplot to be adapted as soon as it is loaded."""
        return self.pictures().find_pyplot(self, name, path, target) if name == "matplotlib.pyplot" else None

    def pictures(self) -> "Figures":
        if self.figures is None:
            from .figures import Figures

            self.figures = Figures(lambda: self.out)
        return self.figures

    def run_cell(self, source: "str | bytes", name: str) -> None:
        """Runs `source` with top-level await, and shows the value of its last expression."""
        flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = compile(source, name, "exec", flags | _ast.PyCF_ONLY_AST, True)
        last = tree.body.pop().value if tree.body and is_shown(tree.body[-1], source) else None
        # Both are compiled first, so that a cell with a syntax error runs nothing.
        parts = [compile(tree, name, "exec", flags, True)]
        if last:
            parts.append(compile(_ast.Expression(last), name, "eval", flags, True))
        if (parts[0].co_flags | parts[-1].co_flags) & CO_COROUTINE:
            from .awaiting import evaluate

            value = evaluate(self, parts)
        else:
            for code in parts:
                value = eval(code, vars(self.main))
        if value is not None and not ("PIL.Image" in sys.modules and self.pictures().show_value(value)):
            sys.displayhook(value)


def is_shown(statement: "Any", source: "str | bytes") -> bool:
    """A semicolon hides a value, as in Jupyter. The count that `write` returns is only noise."""
    if not isinstance(statement, _ast.Expr):
        return False
    if isinstance(statement.value, _ast.Call) and getattr(statement.value.func, "attr", None) == "write":
        return False
    lines = (source.encode() if isinstance(source, str) else source).splitlines()
    return not lines[(statement.end_lineno or 0) - 1][statement.end_col_offset :].lstrip().startswith(b";")
