"""What a worker may read, whatever it asks."""

import json
import subprocess
import sys

import pytest

from pitchin.executor.modules import ModuleServer

PRIVATE = [
    "notes.txt",
    "loose/notes.txt",
    "shop/.env",
    "shop/.aws/config",
    "shop/server.pem",
    "shop/client_secret.json",
    "shop/secrets/db.txt",
    "shop/ignored.csv",
    "shop/dumps/all.csv",
]


@pytest.fixture
def ask(tmp_path, monkeypatch):
    files = {
        **dict.fromkeys(PRIVATE, "private"),
        ".gitignore": "ignored.csv\ndumps/\n",
        "shop/__init__.py": "raise SystemExit('imported')",
        "shop/prices.py": "TEA = 3",
        "shop/data/names.txt": "tea",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    (tmp_path / "shop/link.txt").symlink_to("../notes.txt")
    (tmp_path / "shop/outside").symlink_to("../loose")
    (tmp_path / "disguised.py").symlink_to("notes.txt")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    server = ModuleServer()

    def ask(**question):
        head, _, contents = server.answer(json.dumps({"has_own": False, **question}).encode()).partition(b"\n")
        return json.loads(head), contents

    return ask


def test_a_package_lists_only_its_public_files_and_is_not_imported(ask):
    answer, _ = ask(module="shop")
    assert sorted(answer["listing"]) == ["shop/__init__.py", "shop/data/names.txt", "shop/prices.py"]
    assert ask(module="shop.prices")[1] == b"TEA = 3"
    assert ask(file="shop/data/names.txt")[1] == b"tea"
    assert "shop" not in sys.modules


def test_no_other_file_is_sent(ask, tmp_path):
    ask(module="shop")
    assert ask(module="loose") == ({"is_namespace": True}, b"")
    for path in [*PRIVATE, "shop/link.txt", "shop/outside/notes.txt", "shop/../notes.txt", f"{tmp_path}/notes.txt"]:
        assert ask(file=path) == ({"refusal": "it is not a data file of a package"}, b"")
    for name in ["disguised", "notes.txt", "shop/../notes", "shop..prices", f"{tmp_path}/shop", "__main__", "", 7]:
        assert ask(module=name)[1] == b""


def test_a_listed_file_that_became_a_link_is_not_sent(ask, tmp_path):
    ask(module="shop")
    (tmp_path / "shop/data/names.txt").unlink()
    (tmp_path / "shop/data/names.txt").symlink_to(tmp_path / "notes.txt")
    assert ask(file="shop/data/names.txt")[1] == b""


def test_a_worker_keeps_its_own_copy_of_an_installed_package_but_not_of_the_project(ask):
    assert ask(module="pytest", has_own=True) == ({}, b"")
    assert ask(module="shop", has_own=True)[0]["path"] == "shop/__init__.py"
