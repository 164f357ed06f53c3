"""Turns Matplotlib's figures and Pillow's images into PNG files."""

from __future__ import annotations

import functools
import io
import itertools
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


class Figures:
    def __init__(self, folder: Callable[[], str]) -> None:
        self.folder = folder
        self.pyplot: Any = None
        self.saved: weakref.WeakSet[Any] = weakref.WeakSet()
        self.last_shown: Any = None

    def find_pyplot(self, hook: object, name: str, path: Any, target: Any) -> Any:
        """Returns the spec that the finders other than `hook` have for pyplot, made to adapt it once it is loaded."""
        for finder in sys.meta_path:
            spec = finder is not hook and hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                self.adapt_after_loading(spec.loader)
                return spec
        return None

    def adapt_after_loading(self, loader: Any) -> None:
        def exec_module(pyplot: object) -> None:
            del loader.exec_module
            loader.exec_module(pyplot)
            self.adapt(pyplot)

        loader.exec_module = exec_module

    def adapt(self, pyplot: Any) -> None:
        """Patches pyplot. A back end of our own would be undone by the common `matplotlib.use("Agg")`."""
        self.pyplot = pyplot
        save_current, save = pyplot.savefig, pyplot.Figure.savefig

        @functools.wraps(pyplot.show)
        def show(*_: object, **__: object) -> None:
            for figure in self.open_figures():
                self.show(figure)

        @functools.wraps(save_current)
        def save_current_or_last_shown(*args: object, **options: object) -> object:
            if self.last_shown is None or pyplot.get_fignums():
                return save_current(*args, **options)
            return self.last_shown.savefig(*args, **options)

        @functools.wraps(save)
        def save_and_remember(figure: object, *args: object, **options: object) -> object:
            self.saved.add(figure)
            return save(figure, *args, **options)

        pyplot.show = show
        pyplot.savefig = save_current_or_last_shown
        # It calls show(), which would make a picture of each frame of an animation.
        pyplot.pause = lambda interval: time.sleep(interval)
        pyplot.Figure.savefig = save_and_remember
        pyplot.Figure.show = lambda figure, warn=True: self.show(figure)

    def open_figures(self) -> list[Any]:
        return [self.pyplot.figure(number) for number in self.pyplot.get_fignums()] if self.pyplot else []

    def show_open(self, *, saved_too: bool) -> None:
        for figure in self.open_figures():
            if figure.get_children()[1:] and (saved_too or figure not in self.saved):
                self.show(figure)

    def close_all(self) -> None:
        if self.pyplot:
            self.pyplot.close("all")

    def show(self, figure: Any) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        self.write(png)
        self.last_shown = figure
        if self.pyplot:
            self.pyplot.close(figure)

    def show_value(self, value: Any) -> bool:
        """Returns whether `value` is a picture."""
        if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            self.show(value)
        elif isinstance(value, sys.modules["PIL.Image"].Image):
            png = io.BytesIO()
            (value if value.mode in PNG_MODES else value.convert("RGB")).save(png, "PNG")
            self.write(png)
        else:
            return False
        return True

    def write(self, png: io.BytesIO) -> None:
        os.makedirs(self.folder(), exist_ok=True)
        for number in itertools.count(1):
            try:
                with open(os.path.join(self.folder(), f"figure-{number}.png"), "xb") as file:
                    file.write(png.getbuffer())
                return
            except FileExistsError:
                continue
