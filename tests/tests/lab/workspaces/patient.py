"""Reports the signals that a terminal sends, and exits with 7 at Ctrl-C."""

import os
import shutil
import signal
import time


def say(text):
    os.write(1, f"{text}\n".encode())


def interrupted(*_):
    say("interrupted")
    os._exit(7)


signal.signal(signal.SIGINT, interrupted)
signal.signal(signal.SIGCONT, lambda *_: say("continued"))
signal.signal(signal.SIGWINCH, lambda *_: say("resized to {}x{}".format(*shutil.get_terminal_size())))
say(f"waiting in {shutil.get_terminal_size().columns} columns")
while True:
    time.sleep(0.1)
