"""Runs one file as `python3 FILE` would, but that its figures become pictures in `out`."""

import gc
import os
import sys

from .cell import Session


def main(kind: str, file: str, *arguments: str) -> None:
    """With the `kind` "cell", the last expression and the figures left open are shown too."""
    path = os.path.abspath(file)
    with open(path, "rb") as opened:
        source = opened.read()
    # The collections at exit then pass over all that was there before the program.
    gc.freeze()
    session = Session(os.path.abspath("out"))
    vars(session.main).update(__file__=path, __cached__=None)
    sys.argv[:] = [file, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        if kind == "cell":
            session.run_cell(source, path)
            if session.figures:
                # A figure that was saved comes back as that file.
                session.figures.show_open(saved_too=False)
        else:
            exec(compile(source, path, "exec", dont_inherit=True), vars(session.main))
    except SystemExit:
        raise
    except BaseException as error:
        from .tracebacks import hide_own_frames

        hide_own_frames(error, path)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
