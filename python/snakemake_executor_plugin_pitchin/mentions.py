"""Finds what may be paths in commands, code and settings."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath

_WORD = re.compile(r"""[^\s\0;|&<>()=,:'"`\\]+""")
_QUOTED = re.compile(r"""'([^'\n\0]+)'|"([^"\n\0]+)\"""")
_ESCAPED = re.compile(r"""(?:\\[^\n\0]|[^\s\0;|&<>()'"`\\])+""")


def words(command: str) -> set[str]:
    """The words of a shell command. Those with quotes or escapes count both whole and in pieces."""
    unescaped = (re.sub(r"\\(.)", r"\1", word) for word in _ESCAPED.findall(command))
    return {*_WORD.findall(command), *unescaped, *_quoted(command)}


def literals(code: str) -> set[str]:
    """The strings in a program of any language, and their words."""
    return {word for string in _quoted(code) for word in (string, *_WORD.findall(string))}


def strings(value: object) -> Iterator[str]:
    """The strings in a rule's parameter."""
    if isinstance(value, str | PurePath):
        yield str(value)
    elif isinstance(value, Mapping):
        yield from strings(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item)


def settings(config: Mapping[object, object], keys: Collection[str]) -> Iterator[str]:
    """The strings in `config` that code with these `keys` can look up."""
    for key, value in config.items():
        if key not in keys:
            continue
        if isinstance(value, Mapping):
            yield from settings(value, keys)
        elif isinstance(value, str | PurePath):
            yield str(value)


def _quoted(text: str) -> Iterator[str]:
    return (single or double for single, double in _QUOTED.findall(text))
