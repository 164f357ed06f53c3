"""The package indexes that pip and uv are configured with here, and their credentials."""

from __future__ import annotations

import configparser
import netrc
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from pitchin.environment import project

Role = Literal["index-url", "extra-index-url", "find-links"]
_ROLES: tuple[Role, ...] = ("index-url", "extra-index-url", "find-links")
_UV_VARIABLES: Mapping[str, Role] = {
    "UV_DEFAULT_INDEX": "index-url",
    "UV_INDEX_URL": "index-url",
    "UV_INDEX": "extra-index-url",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_FIND_LINKS": "find-links",
}


@dataclass(frozen=True)
class _Index:
    role: Role
    url: str = field(repr=False)
    name: str = ""
    explicit: bool = False
    """uv uses such an index only for the packages that name it."""


class Indexes:
    def __init__(self, indexes: list[_Index]) -> None:
        """The first takes precedence. A folder on this computer is of no use to a worker."""
        self._indexes = [index for index in indexes if is_remote(index.url)]

    @staticmethod
    def configured() -> Indexes:
        return Indexes([*_from_variables(), *_from_uv_files(), *_from_pip_files()])

    def options(self) -> tuple[str, ...]:
        """The lines of a requirements file that make pip look where it would here."""
        general = [index for index in self._indexes if not index.explicit]
        default = [index for index in general if index.role == "index-url"][:1]
        others = [index for index in general if index.role != "index-url"]
        return tuple(dict.fromkeys(f"--{index.role} {self.authorized(index.url)}" for index in default + others))

    def options_for(self, url: str, *, exclusive: bool) -> tuple[str, ...]:
        """The lines that make pip look at `url`, and if `exclusive` at no other index."""
        if any(index.role == "find-links" and _bare(index.url) == _bare(url) for index in self._indexes):
            return (*(["--no-index"] if exclusive else []), f"--find-links {self.authorized(url)}")
        return (f"--{'index-url' if exclusive else 'extra-index-url'} {self.authorized(url)}",)

    def has_variant(self, label: str) -> bool:
        """Whether an index is named after a local version, as those of PyTorch's `cpu` and `cu124` are."""
        return any(label in re.split(r"[/.]", _bare(index.url)) for index in self._indexes if not index.explicit)

    def authorized(self, url: str) -> str:
        """`url` with the credentials that are configured for its server. pip hides them in all that it writes."""
        parts = urlsplit(url)
        login = None if "@" in parts.netloc else self._login(url)
        return parts._replace(netloc=f"{login}@{parts.netloc}").geturl() if login else url

    def _login(self, url: str) -> str | None:
        target = _bare(url)
        same_server = [index for index in self._indexes if urlsplit(_bare(index.url))[:2] == urlsplit(target)[:2]]
        for index in sorted(same_server, key=lambda index: not target.startswith(_bare(index.url))):
            prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', index.name.upper())}"
            user, password = os.environ.get(f"{prefix}_USERNAME", ""), os.environ.get(f"{prefix}_PASSWORD", "")
            login = _join(user, password) if user or password else urlsplit(index.url).netloc.rpartition("@")[0]
            if login:
                return login
        with suppress(OSError, UnicodeError, netrc.NetrcParseError):
            # Its `default` entry is not meant for a server that a lock file happens to name.
            if entry := netrc.netrc(os.environ.get("NETRC")).hosts.get(urlsplit(url).hostname or ""):
                return _join(entry[0], entry[2] or "")
        return None


def is_remote(url: str) -> bool:
    return re.fullmatch(r"https?://\S+", url) is not None


def _join(user: str, password: str) -> str:
    return f"{quote(user, safe='')}:{quote(password, safe='')}"


def _bare(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")


def _from_variables() -> Iterator[_Index]:
    for variable, role in _UV_VARIABLES.items():
        for entry in os.environ.get(variable, "").replace(",", " ").split():
            named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
            yield _Index(role, named[2], named[1]) if named else _Index(role, entry)
    for role in _ROLES:
        for url in os.environ.get(f"PIP_{role.upper().replace('-', '_')}", "").split():
            yield _Index(role, url)


def _from_uv_files() -> Iterator[_Index]:
    stated = [Path(file) for file in [os.environ.get("UV_CONFIG_FILE")] if file]
    files = [*stated, project.find("uv.toml"), project.find("pyproject.toml")]
    for file in filter(None, [*files, *(folder / "uv" / "uv.toml" for folder in _configuration_folders())]):
        with suppress(OSError, ValueError):
            table = project.read_toml(file)
            yield from _from_uv_table(table.get("tool", {}).get("uv", {}) if file.name == "pyproject.toml" else table)


def _from_uv_table(table: Mapping[str, Any]) -> Iterator[_Index]:
    for index in table.get("index", []):
        role: Role = "index-url" if index.get("default") else "extra-index-url"
        role = "find-links" if index.get("format") == "flat" else role
        yield _Index(role, index.get("url", ""), index.get("name", ""), index.get("explicit", False))
    for settings in (table, table.get("pip", {})):
        for role in _ROLES:
            urls = settings.get(role, [])
            yield from (_Index(role, url) for url in ([urls] if isinstance(urls, str) else urls))


def _from_pip_files() -> Iterator[_Index]:
    """A later file overrides an earlier one, and a variable overrides all, as in pip."""
    stated = os.environ.get("PIP_CONFIG_FILE")
    if stated == os.devnull:
        return
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    folders = [Path("/etc"), Path(os.path.expanduser("~/.pip"))]
    folders += [*(folder / "pip" for folder in reversed(_configuration_folders())), Path(sys.prefix)]
    parser = configparser.RawConfigParser()
    for file in [*(folder / name for folder in folders), *([Path(stated)] if stated else [])]:
        with suppress(configparser.Error, UnicodeError):
            parser.read(file)
    sections = [parser[section] for section in ("global", "install") if section in parser]
    settings = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    for role in _ROLES:
        if f"PIP_{role.upper().replace('-', '_')}" not in os.environ:
            yield from (_Index(role, url) for url in settings.get(role, "").split())


def _configuration_folders() -> list[Path]:
    """The user's, and then the system's."""
    if os.name == "nt":
        return [Path(os.environ[name]) for name in ("APPDATA", "PROGRAMDATA") if name in os.environ]
    folders = [os.environ.get("XDG_CONFIG_HOME") or "~/.config", "~/Library/Application Support", "/etc/xdg", "/etc"]
    return [Path(os.path.expanduser(folder)) for folder in folders]
