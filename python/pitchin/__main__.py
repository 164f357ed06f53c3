"""`python -m pitchin`: the command line, from this environment's own binary."""

import os
import signal
import subprocess
import sys

from pitchin._binary import find_binary
from pitchin.errors import Error

_COULD_NOT_RUN = 125


def main() -> int:
    try:
        command = [find_binary(), *sys.argv[1:]]
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return _COULD_NOT_RUN
    if os.name == "posix":
        # Python ignores SIGPIPE, and the binary would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(command[0], command)
    # Windows has no exec. The console sends Ctrl-C to the binary too, which handles it.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main())
