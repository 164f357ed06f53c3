"""Runs source code as the main module, for a script, a single cell and a kernel alike."""

from __future__ import annotations

import _ast
import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType, TracebackType
    from typing import Any

    from .figures import Figures

CO_COROUTINE = 0x80


class Session:
    """The program's variables, event loop and figures."""

    def __init__(self, out: str) -> None:
        self.loader = sys.modules["__main__"]
        self.main = sys.modules["__main__"] = type(sys)("__main__")
        vars(self.main).update(__builtins__=builtins, __annotations__={})
        self.out = out
        self.figures: Figures | None = None
        self.loop: AbstractEventLoop | None = None
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """As an import hook, arranges for pyplot to be adapted as soon as it is loaded."""
        if name != "matplotlib.pyplot":
            return None
        for finder in sys.meta_path:
            spec = finder is not self and hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                self.adapt_after_loading(spec.loader)
                return spec
        return None

    def adapt_after_loading(self, loader: Any) -> None:
        def exec_module(pyplot: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(pyplot)
            self.pictures().adapt(pyplot)

        loader.exec_module = exec_module

    def pictures(self) -> Figures:
        if self.figures is None:
            from .figures import Figures

            self.figures = Figures(lambda: self.out)
        return self.figures

    def run_cell(self, source: str | bytes, name: str) -> None:
        """Runs `source` with top-level await, and shows the value of its last expression."""
        flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = compile(source, name, "exec", flags | _ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop().value if tree.body and is_shown(tree.body[-1], source) else None
        # Both are compiled first, so that a cell with a syntax error runs nothing.
        body = compile(tree, name, "exec", flags, dont_inherit=True)
        value = last and compile(_ast.Expression(last), name, "eval", flags, dont_inherit=True)
        if any(code and code.co_flags & CO_COROUTINE for code in (body, value)):
            self.prepare_loop()
        self.evaluate(body)
        if value:
            self.show(self.evaluate(value))

    def prepare_loop(self) -> None:
        """It runs only for a cell that awaits, so that another cell can call asyncio.run()."""
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)

    def evaluate(self, code: CodeType) -> object:
        result = eval(code, vars(self.main))
        if not (self.loop and code.co_flags & CO_COROUTINE):
            return result
        import asyncio

        task = self.loop.create_task(result)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # After an interrupt it would otherwise go on in the next cell that awaits.
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))

    def show(self, value: object) -> None:
        if value is None:
            return
        may_be_picture = "PIL.Image" in sys.modules
        if not (may_be_picture and self.pictures().show_value(value)):
            sys.displayhook(value)


def is_shown(statement: object, source: str | bytes) -> bool:
    """A semicolon hides a value, as in Jupyter. The count that `write` returns is only noise."""
    if not isinstance(statement, _ast.Expr):
        return False
    if isinstance(statement.value, _ast.Call) and getattr(statement.value.func, "attr", None) == "write":
        return False
    lines = (source.encode() if isinstance(source, str) else source).splitlines()
    return not lines[(statement.end_lineno or 0) - 1][statement.end_col_offset :].lstrip().startswith(b";")


def hide_own_frames(error: BaseException, name: str) -> None:
    """Starts the traceback at the code called `name`, and removes the frames of these modules."""
    frames: list[TracebackType] = []
    entry = error.__traceback__
    while entry:
        file = entry.tb_frame.f_code.co_filename
        if (frames or file == name) and not file.startswith("<_pitchin"):
            frames.append(entry)
        entry = entry.tb_next
    error.__traceback__ = None
    for entry in reversed(frames):
        entry.tb_next = error.__traceback__
        error.__traceback__ = entry
    earlier = error.__cause__ or error.__context__
    if isinstance(earlier, KeyboardInterrupt) and earlier is not error:
        hide_own_frames(earlier, name)
