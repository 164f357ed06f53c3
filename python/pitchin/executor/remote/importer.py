"""Imports modules from the executor's computer, and fetches their data files when they are used."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

from .layout import Layout

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

_refusals: dict[str, str] = {}
"""Why a module that the executor has did not travel."""


def install(layout: Layout) -> None:
    sys.meta_path.insert(0, _Finder(layout))
    sys.meta_path.append(_MetadataFinder(layout))


def explain(error: BaseException) -> None:
    if isinstance(error, ModuleNotFoundError) and error.name in _refusals:
        error.msg = f"{error.msg}: {_refusals[error.name]}"
        error.args = (error.msg,)


def _ask(layout: Layout, **question: object) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)
        connection.connect(layout.socket)
        connection.sendall(json.dumps(question).encode() + b"\n")
        with connection.makefile("rb") as reader:
            answer: dict[str, Any] = json.loads(reader.readline())
    return answer


class _Finder:
    """A project's modules come first, then the worker's own, then the executor's installed packages."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._prefix = layout.modules + os.sep
        self._travelled: set[str] = set()
        self._watches_files = False

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        top, is_submodule = name.partition(".")[0], "." in name
        if top in sys.stdlib_module_names or (is_submodule and top not in self._travelled):
            return None
        own = None if is_submodule else self._own_spec(name)
        answer = _ask(self._layout, module=name, has_own=bool(own and own.origin))
        if "refusal" in answer:
            _refusals[name] = answer["refusal"]
        if "path" in answer:
            spec = importlib.util.spec_from_file_location(name, self._prefix + answer["path"])
        elif answer.get("is_namespace") and not own:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [self._prefix + name.replace(".", os.sep)]
        else:
            return own
        self._travelled.add(top)
        if answer.get("has_data"):
            self._watch_files()
        return spec

    def _own_spec(self, name: str) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        return next(filter(None, (finder.find_spec(name, None) for finder in others)), None)

    def _watch_files(self) -> None:
        """Fetches a file just before it is opened or examined. This slows Python a little, so it waits for a need."""
        if self._watches_files:
            return
        self._watches_files = True
        readlink, stat = os.readlink, os.stat

        def fetch(path: object) -> None:
            if not isinstance(path, (str, os.PathLike)) or self._prefix not in str(path):
                return
            place = os.path.normpath(path)
            try:
                readlink(place)
            except OSError:
                return
            answer = _ask(self._layout, file=place.removeprefix(self._prefix))
            if "refusal" in answer:
                raise OSError(f"{place} was not sent: {answer['refusal']}")

        def audit(event: str, args: tuple[object, ...]) -> None:
            if event in ("open", "sqlite3.connect"):
                fetch(args[0])

        def fetching(function: Callable[..., Any], path: object, **options: Any) -> Any:
            fetch(path)
            return function(path, **options)

        sys.addaudithook(audit)
        # These raise no audit event. `Path.resolve` calls `lstat`, and must not follow the link.
        for original in (stat, os.lstat):
            replacement = functools.update_wrapper(functools.partial(fetching, original), original)
            setattr(os, original.__name__, replacement)
            for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if original in abilities:
                    abilities.add(replacement)


class _MetadataFinder:
    """Many packages read their own version through `importlib.metadata` as they are imported."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        return None

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> Iterator[Distribution]:
        from importlib.metadata import Distribution

        answer = _ask(self._layout, distribution=context.name) if context and context.name else {}
        if "path" in answer:
            yield Distribution.at(os.path.dirname(os.path.join(self._layout.modules, answer["path"])))
