"""A project with a made-up site-packages, for the tests of what `pitchin.environment` plans."""

import json
import os
import sys
import textwrap
from pathlib import Path

import pytest

import pitchin
from pitchin.environment import platforms

COMPILED = "cp312-cp312-manylinux_2_28_x86_64"


class Project:
    def __init__(self, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        self.folder = folder
        self.site = folder / ".venv" / "site-packages"
        self._monkeypatch = monkeypatch

    def write(self, name: str, text: str = "") -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def install(self, name, version="1.0", *, needs=(), compiled=False, installer="pip", origin=None, files=None):
        module = name.replace("-", "_")
        if files is None:
            files = [f"{module}/__init__.py", *([f"{module}/fast.so"] if compiled else [])]
        info = f"{module}-{version}.dist-info"
        texts = dict.fromkeys(files, "") | {
            f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n" + "".join(f"Requires-Dist: {n}\n" for n in needs),
            f"{info}/WHEEL": f"Tag: {COMPILED if compiled else 'py3-none-any'}\n",
            f"{info}/INSTALLER": installer,
        }
        if origin:
            texts[f"{info}/direct_url.json"] = json.dumps(origin)
        texts[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in texts)
        for file, text in texts.items():
            self.write(str(self.site / file), text)

    def pretend_macos(self) -> None:
        mac = {**platforms.here(), "sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64"}
        self._monkeypatch.setattr(platforms, "here", lambda: mac)

    def plan(self, *image, **keywords):
        """The environment, and the lines of each of its set-up files."""
        environment = pitchin.environment.current(*image, **keywords)
        return environment, {name: path.read_text().splitlines() for path, name in environment.setup_files}


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    project.site.mkdir(parents=True)
    library = [entry for entry in sys.path if entry.startswith(sys.base_prefix) and "-packages" not in entry]
    monkeypatch.setattr(sys, "path", [str(tmp_path), *library, str(project.site)])
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "XDG_", "NETRC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return project
