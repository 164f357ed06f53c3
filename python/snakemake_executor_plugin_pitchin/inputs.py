"""Decides which files a job is sent."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from snakemake.io import is_flagged
from snakemake.logging import logger

from . import mentions, variables
from .paths import absolute, is_file, lineage, within
from .project import CODE_SUFFIXES, Project, is_small
from .steps import Step

_LARGEST_FOLDER_OF_COMMAND = 1 << 30
_LARGEST_FOLDER_OF_CODE = 64 << 20
_MOST_FILES_IN_FOLDER = 10_000
_SHELL_SUFFIXES = (".sh", ".bash")
# Programs look for these beside a file that they are given, and workflows seldom declare them.
_SIDECARS = (
    *(".bai", ".crai", ".csi", ".dict", ".fai", ".gzi", ".idx", ".tbi"),
    *(".0123", ".alt", ".amb", ".ann", ".bwt", ".bwt.2bit.64", ".pac", ".sa"),
    *(".cpg", ".dbf", ".prj", ".shx"),
)


class Inputs:
    """The files of one job, each by the absolute path that the job knows it by."""

    def __init__(self, project: Project, steps: Sequence[Step], *, in_container: bool) -> None:
        self.declared: dict[str, str] = {}
        """Each maps to its path with links and `..` resolved."""
        self.mentioned: dict[str, str] = {}
        """Sources, and the files that a rule names without declaring them."""
        self._folders: set[str] = set()
        self._whole: dict[str, str] = {}
        self._project = project
        self._in_container = in_container
        self._seen: set[str] = set()
        self._listings: dict[str, set[str]] = {}
        self._products = {absolute(file) for step in steps for file in step.job.products()}
        self._output_folders = {folder for path in self._products for folder in lineage(path)}

        for step in steps:
            self._declare(step)
        for path in project.sources:
            self._offer(path)
        for folder in variables.added_to_path():
            self._follow_path(absolute(folder), steps[0].job.rule.name, _LARGEST_FOLDER_OF_CODE)
        for step in steps:
            self._follow(step)

    def entries(self) -> dict[str, str]:
        """What to send, with as few names as possible. Each path maps to its source."""
        every = {**self.mentioned, **self.declared, **self._whole}
        return {path: source for path, source in every.items() if not within(os.path.dirname(path), self._whole)}

    def other_folders(self) -> set[str]:
        """The folders that must exist even if they are empty, and that `entries` does not bring along."""
        return {folder for folder in self._folders if not within(folder, self._whole)}

    def _declare(self, step: Step) -> None:
        updated = [file for file in step.job.output if is_flagged(file, "update")]
        made_elsewhere = [file for file in step.job.input if not within(absolute(file), self._products)]
        for file in filter(is_file, [*made_elsewhere, *updated]):
            if not os.path.exists(file) and (file in updated or is_flagged(file, "before_update")):
                continue
            self._add_parents(file)
            top, top_source = absolute(file), os.path.realpath(file)
            for path, source in self._walk(top, top_source):
                if os.path.isdir(source):
                    self._folders.add(path)
                else:
                    self.declared[path] = source
            if os.path.isdir(top_source) and top not in self._output_folders and _is_plain(top_source):
                self._whole[top] = top_source
        for file in step.job.products():
            if not file.startswith("/dev/"):
                self._add_parents(file)

    def _add_parents(self, file: str) -> None:
        """For `a/../b`, the folder `a` must exist too."""
        parts = Path(file).parts
        self._folders.update(absolute(os.path.join(".", *parts[:end])) for end in range(len(parts)))

    def _walk(self, path: str, source: str, above: frozenset[str] = frozenset()) -> Iterator[tuple[str, str]]:
        """`path` and all under it, through links, but not in a circle."""
        yield path, source
        if not os.path.isdir(source):
            return
        for name in sorted(os.listdir(source)):
            child = os.path.join(source, name)
            child = os.path.realpath(child) if os.path.islink(child) else child
            is_sendable = os.path.isfile(child) or (os.path.isdir(child) and child not in above and child != source)
            if is_sendable and not self._project.is_state(child):
                yield from self._walk(os.path.join(path, name), child, above | {source})

    def _follow(self, step: Step) -> None:
        job = step.job
        for file in filter(is_file, job.input):
            self._offer_sidecars(absolute(file))
        # A command uses only the parameters that appear in it, and code can use any.
        parameters = [] if job.is_shell else mentions.strings(list(job.params))
        for word in mentions.words("\n".join([*step.commands, *parameters])):
            self._follow_word(word, job.rule.name)
        if step.script:
            self._follow_script(step.script, job.rule.name)
        else:
            self._follow_code(step.code, self._project.workdir, job.rule.name)
        names = set(re.findall(r"[\w-]+", step.code))
        for value in mentions.settings(job.rule.run_func.__globals__["config"], names):
            self._follow_path(absolute(value), job.rule.name, _LARGEST_FOLDER_OF_CODE)

    def _follow_word(self, word: str, rule: str) -> None:
        if not _may_be_path(word):
            return
        path = absolute(word)
        if self._project.holds(path) and os.path.isdir(os.path.dirname(path)):
            self._folders.add(os.path.dirname(path))
        if os.path.exists(path):
            matches = [path]
        elif re.search(r"[*?[]", word):
            matches = glob.glob(word)
        else:
            # The shared start of an index's files.
            matches = glob.glob(f"{word}.*") if "/" in word else []
        for match in map(absolute, matches):
            self._follow_path(match, rule, _LARGEST_FOLDER_OF_COMMAND)
            self._offer_sidecars(match)

    def _follow_code(self, code: str, folder: str, rule: str) -> None:
        for literal in filter(_may_be_path, mentions.literals(code)):
            # Code often joins a string such as "/table.csv" to its own folder.
            joined = (os.path.join(base, literal.lstrip("/")) for base in (folder, *self._project.bases))
            for path in map(absolute, (literal, *joined)):
                self._follow_path(path, rule, _LARGEST_FOLDER_OF_CODE)

    def _follow_script(self, path: str, rule: str) -> None:
        self._seen.add(path)
        self._offer(path)
        if not self._project.holds(path) or not is_small(path) or not os.access(path, os.R_OK):
            return
        for neighbour in self._project.code_in(os.path.dirname(path)):
            self._offer(neighbour)
        text = Path(path).read_text(errors="replace")
        if path.endswith(_SHELL_SUFFIXES):
            for word in mentions.words(text):
                self._follow_word(word, rule)
        else:
            self._follow_code(text, os.path.dirname(path), rule)

    def _follow_path(self, path: str, rule: str, largest_folder: int) -> None:
        if path in self._seen or self._project.is_unsettled(path):
            return
        if os.path.isfile(path):
            self._seen.add(path)
            self._offer(path)
            if path.endswith(CODE_SUFFIXES):
                self._follow_script(path, rule)
        elif os.path.isdir(path) and self._project.holds(path) and path not in self._output_folders:
            self._offer_folder(path, rule, largest_folder)

    def _offer_folder(self, folder: str, rule: str, largest: int) -> None:
        if not os.access(folder, os.R_OK | os.X_OK):
            return
        found: list[str] = []
        size = 0
        for path, source in self._walk(folder, os.path.realpath(folder)):
            if path in self.declared or self._project.is_unsettled(path):
                continue
            found.append(path)
            size += os.path.getsize(source)
            if size > largest or len(found) > _MOST_FILES_IN_FOLDER:
                if largest == _LARGEST_FOLDER_OF_COMMAND:
                    logger.warning(
                        f"Rule {rule} names the folder {os.path.relpath(folder)}, which is too large to send "
                        "on that account alone. If the rule reads it, list it under `input`."
                    )
                return
        self._seen.add(folder)
        self._folders.update(filter(os.path.isdir, found))
        self._offer_all(found)

    def _offer_sidecars(self, path: str) -> None:
        folder, name = os.path.split(path)
        if folder not in self._listings:
            self._listings[folder] = set(os.listdir(folder) if os.access(folder, os.R_OK) else [])
        stem, suffix = os.path.splitext(name)
        names = {start + sidecar for start in ([name, stem] if suffix else []) for sidecar in _SIDECARS}
        self._offer_all(os.path.join(folder, each) for each in names & self._listings[folder])

    def _offer_all(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._offer(path)

    def _offer(self, path: str) -> None:
        """Adds a file that the job may need, if it is safe to send."""
        project = self._project
        if path in self.declared or path in self.mentioned or not os.path.isfile(path):
            return
        if project.is_unsettled(path) or project.is_installed(path) or not os.access(path, os.R_OK):
            return
        # In a container, a path outside the project means the image's file.
        if project.holds(path) or not self._in_container:
            self.mentioned[path] = os.path.realpath(path)


def _is_plain(folder: str) -> bool:
    """Whether pitchin would send all of it. It leaves out its own results, and links that lead outside."""
    return not any(
        name in ("pitchin-out", ".snakemake") or os.path.islink(os.path.join(parent, name))
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    )


def _may_be_path(word: str) -> bool:
    """Alone, `.` and `*` are more often operators than paths."""
    return any(character.isalnum() for character in word)
