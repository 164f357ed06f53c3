"""The supervisor's copy of the modules and data files that its interpreters have asked for."""

from __future__ import annotations

import json
import os
import socket
from contextlib import suppress

from .layout import Layout
from .wire import Kind, Message

# Its folder does not exist, so a program that opens such a link cannot create an empty file through it.
_NOT_FETCHED = "/proc/not-fetched/file"


class Mirror:
    """Passes on each question once, however many interpreters ask it."""

    def __init__(self, layout: Layout) -> None:
        self._root = layout.modules
        os.mkdir(self._root)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(layout.socket)
        self.listener.listen(socket.SOMAXCONN)
        self._answers: dict[bytes, bytes] = {}
        self._questions: dict[int, bytes] = {}
        self._askers: dict[bytes, list[socket.socket]] = {}
        self._count = 0

    def accept(self) -> Message | None:
        """Takes an interpreter's question, and returns it if the executor must be asked."""
        asker, _ = self.listener.accept()
        with asker.makefile("rb") as reader:
            question = reader.readline()
        if not question.endswith(b"\n") or question in self._answers:
            _reply(asker, self._answers.get(question, b""))
            return None
        askers = self._askers.setdefault(question, [])
        askers.append(asker)
        if len(askers) > 1:
            return None
        self._count += 1
        self._questions[self._count] = question
        return Message(Kind.ASK, self._count, question)

    def answered(self, message: Message) -> None:
        head, _, contents = message.body.partition(b"\n")
        answer = json.loads(head)
        for path in answer.pop("listing", ()):
            with suppress(FileExistsError):
                os.symlink(_NOT_FETCHED, self._place(path))
        question = self._questions.pop(message.number)
        reply = json.dumps(answer).encode() + b"\n"
        if "path" in answer:
            self._store(self._place(answer["path"]), contents)
            self._answers[question] = reply
        for asker in self._askers.pop(question):
            _reply(asker, reply)

    def _place(self, path: str) -> str:
        place = os.path.join(self._root, path)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        return place

    def _store(self, place: str, contents: bytes) -> None:
        partial = f"{self._root}.partial"
        with open(partial, "wb") as file:
            file.write(contents)
        os.replace(partial, place)


def _reply(asker: socket.socket, answer: bytes) -> None:
    with asker, suppress(OSError):
        asker.sendall(answer)
