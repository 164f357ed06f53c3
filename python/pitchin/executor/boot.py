"""Starts the `remote` package in a workspace that has only Python."""

from __future__ import annotations

import functools
import json
import sys
import zlib
from pathlib import Path

import cloudpickle

from pitchin.executor import remote
from pitchin.executor.remote.wire import PACKAGE
from pitchin.executor.shares import Share

GREETING = b"pitchin-python "
"""Followed by the worker's version and a line break. Messages come next, if that is the right one."""

# Any Python 3 must get as far as the greeting.
_PROGRAM = f"""
import os, shutil, sys
program, wanted, size, interpreters, horizon = sys.argv[1:]
version = "%d.%d" % sys.version_info[:2]
other = shutil.which("python" + wanted)
if version != wanted and other and not os.environ.get("PITCHIN_OTHER_PYTHON"):
    os.environ["PITCHIN_OTHER_PYTHON"] = other
    os.execv(other, [other, "-uc", "import sys; exec(sys.argv[1])"] + sys.argv[1:])
os.write(1, {GREETING!r} + version.encode() + b"\\n")
if version != wanted:
    sys.exit(1)
import json, tempfile, zlib
archive = b""
while len(archive) < int(size):
    archive += os.read(0, int(size) - len(archive)) or sys.exit(1)
root = tempfile.mkdtemp(prefix="pitchin-", dir="/tmp")
for path, source in json.loads(zlib.decompress(archive)).items():
    os.makedirs(os.path.join(root, "lib", os.path.dirname(path)), exist_ok=True)
    with open(os.path.join(root, "lib", path), "w", encoding="utf-8") as file:
        file.write(source)
sys.argv[1:] = []
sys.path.insert(0, os.path.join(root, "lib"))
from {PACKAGE}.supervisor import main
main(root, int(interpreters), float(horizon))
"""


def command(python: str, share: Share) -> list[str]:
    """It reads `archive()` from its stdin first."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    numbers = (len(archive()), share.interpreters, share.horizon_sec)
    # -u also unbuffers the streams of C code.
    return [python, "-uc", "import sys; exec(sys.argv[1])", _PROGRAM, version, *map(str, numbers)]


@functools.cache
def archive() -> bytes:
    """Both sides need the same cloudpickle, so this one takes the place of any that the worker has."""
    folders = {PACKAGE: Path(remote.__file__).parent, "cloudpickle": Path(cloudpickle.__file__).parent}
    sources = {
        f"{name}/{file.name}": file.read_text("utf-8")
        for name, folder in folders.items()
        for file in folder.glob("*.py")
    }
    return zlib.compress(json.dumps(sources).encode(), 1)
