"""What a supervisor and its interpreters share on disk."""

from __future__ import annotations

import os


class Layout:
    def __init__(self, root: str) -> None:
        self.blobs = os.path.join(root, "blobs")
        """Large values, each in a file named after its digest."""
        self.modules = os.path.join(root, "modules")
        """The modules that have travelled. A file that has not been fetched yet is a dangling link."""
        self.socket = os.path.join(root, "ask")
        """Takes one question for each connection, so any thread or forked child can ask."""
