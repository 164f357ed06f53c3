"""With a `uv.lock`."""

import pytest

import pitchin

INDEX = "https://index.example.org/simple"


def package(name, version="1.0", *, index=INDEX, tags=("py3-none-any",), hashed=True, more=""):
    wheels = [f'url = "{index}/{name}-{version}-{tag}.whl"' + hashed * f', hash = "sha256:{tag}"' for tag in tags]
    return (
        f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource = {{ registry = "{index}" }}\n'
        f"wheels = [{', '.join(f'{{ {wheel} }}' for wheel in wheels)}]\n{more}\n"
    )


def lock(project, root, *packages):
    head = 'version = 1\n[[package]]\nname = "app"\nversion = "0"\nsource = { virtual = "." }\n'
    project.write("uv.lock", f"{head}{root}\n{''.join(packages)}")


def pins(files):
    lines = (line for lines in files.values() for line in lines if not line.startswith("--"))
    return sorted(line.partition(" --hash")[0] for line in lines)


def test_markers_are_evaluated_for_a_worker(project):
    project.pretend_macos()
    root = """dependencies = [
        { name = "torch", version = "2", marker = "sys_platform == 'darwin'" },
        { name = "torch", version = "2+cpu", marker = "sys_platform != 'darwin'" },
        { name = "cocoa", marker = "sys_platform == 'darwin'" },
        { name = "old", marker = "python_full_version < '3.9'" },
    ]"""
    cuda = """dependencies = [{ name = "cuda", marker = "platform_machine == 'x86_64'" }]"""
    torches = (
        package("torch", "2"),
        package("torch", "2+cpu", tags=["cp-cp-win_amd64", "cp-cp-linux_x86_64"], more=cuda),
    )
    lock(project, root, *torches, package("cuda"), package("old"), package("cocoa", tags=["cp-cp-macosx_11_0_arm64"]))
    for name, version in (("torch", "2.0"), ("cocoa", "1.0"), ("unlocked", "1.0")):
        project.install(name, version)
    environment, files = project.plan()
    assert files["requirements.txt"] == [
        f"--extra-index-url {INDEX}",
        "--require-hashes",
        'cuda==1.0 ; platform_machine == "x86_64" --hash=sha256:py3-none-any',
        "torch==2+cpu --hash=sha256:cp-cp-linux_x86_64",
    ]
    assert "uv.lock" in environment.summary


def test_the_installed_extras_and_groups_count(project):
    root = """dependencies = [{ name = "web", extra = ["fast"] }]
        [package.optional-dependencies]
        cpu = [{ name = "torch", version = "1" }]
        gpu = [{ name = "torch", version = "2" }]
        [package.dev-dependencies]
        dev = [{ name = "tester" }]
        docs = [{ name = "tester" }, { name = "sphinx" }]"""
    web = """dependencies = [
            { name = "torch", version = "1", marker = "extra == 'extra-3-app-cpu'" },
            { name = "torch", version = "2", marker = "extra != 'extra-3-app-cpu' and extra == 'extra-3-app-gpu'" },
        ]
        [package.optional-dependencies]
        fast = [{ name = "loop" }]
        slow = [{ name = "sphinx" }]"""
    others = [package(name) for name in ("loop", "tester", "sphinx")]
    lock(project, root, package("web", more=web), package("torch", "1"), package("torch", "2"), *others)
    for name in ("web", "loop", "tester", "torch"):
        project.install(name)
    assert pins(project.plan()[1]) == ["loop==1.0", "tester==1.0", "torch==1", "web==1.0"]


def test_without_hashes_only_the_locked_index_is_asked(project, monkeypatch):
    private = "https://private.example.org/simple"
    root = 'dependencies = [{ name = "inner" }, { name = "pitchin" }]'
    lock(project, root, package("inner", index=private, hashed=False), package("pitchin"))
    project.install("inner")
    monkeypatch.setenv("UV_INDEX", private.replace("//", "//token@"))
    assert project.plan()[1] == {"requirements.txt": [f"--index-url {private.replace('//', '//token@')}", "inner==1.0"]}


def test_a_package_without_a_linux_wheel_is_named(project):
    lock(project, 'dependencies = [{ name = "metal" }]', package("metal", tags=["cp-cp-macosx_11_0_arm64"]))
    project.install("metal")
    with pytest.raises(pitchin.EnvironmentMismatch, match="the package metal .* for Linux"):
        project.plan()
    assert project.plan(without=["metal"])[0].setup is None


def test_a_lock_that_differs_from_this_interpreter_gives_way(project):
    lock(project, 'dependencies = [{ name = "numbers" }]', package("numbers", "2.0"))
    project.install("numbers")
    environment, files = project.plan()
    assert pins(files) == ["numbers==1.0"]
    assert "numbers 2.0, and 1.0 is installed" in environment.notes[0]


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "version = 1\n[[package]]\nname = 'a'"])
def test_a_damaged_lock_is_an_error(project, text):
    project.write("uv.lock", text)
    with pytest.raises(pitchin.EnvironmentMismatch, match="cannot read .*uv.lock"):
        project.plan()
