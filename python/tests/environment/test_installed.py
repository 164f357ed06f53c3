"""Without a lock file."""

import importlib
import os
import subprocess
import sys

import pytest

import pitchin

GIT = {"url": "https://me:hunter2@git.example.org/tool.git", "vcs_info": {"vcs": "git", "commit_id": "0" * 40}}


def test_packages_are_pinned_in_a_fixed_order_but_never_pitchin(project):
    for name in ("Zope.Thing", "pitchin", "pip", "attrs"):
        project.install(name)
    environment, files = project.plan()
    assert environment.image == f"python:3.{sys.version_info.minor}-slim"
    assert files == {"requirements.txt": ["attrs==1.0", "zope-thing==1.0"]}
    assert environment.setup == project.plan()[0].setup
    assert environment.project_paths == [project.folder]
    assert (environment.sources["pitchin"] / "client.py").is_file()


def test_no_packages_need_no_setup_step(project):
    assert project.plan()[0].setup is None


def test_the_setup_files_last_until_their_process_exits():
    code = """if True:
        import os, sys, pitchin
        path = pitchin.environment.current().setup_files[0][0]
        if os.fork():
            os.wait()
            print(path.exists(), path.parent, end="")
    """
    existed, folder = subprocess.check_output([sys.executable, "-c", code], text=True).split(" ", 1)
    assert existed == "True" and not os.path.exists(folder)


def test_a_local_version_is_kept_only_where_an_index_has_it(project, monkeypatch):
    project.install("torch", "2.5.0+cpu", compiled=True)
    project.install("patched", "1.0+acme")
    project.install("sympy")
    environment, files = project.plan()
    assert (files["additions.txt"], files["constraints.txt"]) == (["torch==2.5.0"], ["sympy==1.0"])
    assert "patched" in environment.sources and "torch 2.5.0" in environment.notes[0]

    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://wheels.example.org/whl/cpu")
    assert "torch==2.5.0+cpu" in project.plan()[1]["requirements.txt"]


def test_of_condas_packages_only_those_in_use_are_installed(project, monkeypatch):
    built = {"url": "file:///home/conda/feedstock_root/work", "dir_info": {}}
    project.install("imported-one", needs=["indirect"], installer="conda", origin=built)
    for name in ("indirect", "libmambapy", "for-pips-one"):
        project.install(name, installer="conda")
    project.install("pips-one", needs=["for-pips-one"])
    monkeypatch.setitem(sys.modules, "imported_one", importlib.import_module("imported_one"))
    environment, files = project.plan()
    assert files["requirements.txt"] == ["for-pips-one==1.0", "imported-one==1.0", "indirect==1.0", "pips-one==1.0"]
    assert "conda" in environment.summary


def test_debians_packages_count_once_they_are_imported(project, monkeypatch):
    for name, version in (("python_apt", "2.6.0"), ("debs_one", "6.0+dfsg")):
        project.write(f"{project.site}/{name}-{version}.egg-info/PKG-INFO", f"Name: {name}\nVersion: {version}\n")
    project.write(f"{project.site}/debs_one.py")
    assert project.plan()[1] == {}
    monkeypatch.setitem(sys.modules, "debs_one", importlib.import_module("debs_one"))
    assert project.plan()[1]["additions.txt"] == ["debs-one==6.0"]


def test_from_macos_its_own_packages_stay_and_linuxs_are_added(project):
    project.pretend_macos()
    needs = ["cocoa; sys_platform == 'darwin'", "nope; sys_platform == 'darwin'", "shared", "docs; extra == 'docs'"]
    needs += ["dbus>=2; sys_platform == 'linux'", "cuda==12; platform_machine == 'x86_64'"]
    project.install("app", needs=needs)
    project.install("cocoa", needs=["cocoa-core", "shared"], compiled=True)
    project.install("nope")
    for name in ("cocoa-core", "shared", "pyobjc-core"):
        project.install(name, compiled=True)
    environment, files = project.plan()
    assert files["requirements.txt"] == ["app==1.0", "nope==1.0", "shared==1.0"]
    assert files["additions.txt"] == ['cuda==12 ; platform_machine == "x86_64"', "dbus>=2"]
    assert "cocoa, cocoa-core, pyobjc-core" in environment.notes[0]


@pytest.mark.parametrize("image", [None, "host", "mine:1"])
def test_vcs_and_editable_installs_travel_as_source(project, image):
    project.install("tool", origin=GIT, files=["acme/tool/__init__.py", "acme/tool/a.txt", "one.py", "../bin/tool"])
    project.install("other", files=["acme/other/__init__.py"])
    project.install("mine", origin={"url": "file:///mine", "dir_info": {"editable": True}}, files=[])
    source = project.write("src/mine/__init__.py").parent
    sys.path.append(str(source.parent))
    environment, files = project.plan(image)
    metadata = {"tool-1.0.dist-info/METADATA", "mine-1.0.dist-info/METADATA"}
    assert environment.sources.keys() == {"pitchin", "acme/tool", "one.py", "mine"} | metadata
    assert environment.sources["mine"] == source
    assert files == ({} if image else {"requirements.txt": ["other==1.0"]})


def test_an_editable_package_may_have_modules_of_another_name(project):
    project.install("my-project", origin={"url": "file:///mine", "dir_info": {"editable": True}}, files=["mine.pth"])
    source = project.write("src/code_of_mine/__init__.py").parent
    project.write(f"{project.site}/mine.pth", f"import os\n{source.parent}\n")
    assert project.plan()[0].sources["code_of_mine"] == source


def test_a_compiled_local_package_needs_the_same_platform(project):
    project.install("tool", origin=GIT, compiled=True)
    environment, _ = project.plan()
    assert "tool" in environment.sources and "uname -m" in environment.setup

    project.pretend_macos()
    with pytest.raises(pitchin.EnvironmentMismatch, match=r'(?s)the package tool .*without=\["tool"\]') as raised:
        project.plan()
    assert "hunter2" not in str(raised.value)
    assert project.plan(without=["Tool"])[0].setup is None
    wheel = project.write("dist/tool-1.0-cp312-abi3-manylinux_2_28_x86_64.whl")
    files = project.plan(packages=[str(wheel)])[1]
    assert files["additions.txt"] == [f"./{wheel.name}"] and wheel.name in files


def test_an_archive_is_downloaded_unless_its_address_is_signed(project):
    url = "https://files.example.org/model-1.0-py3-none-any.whl"
    project.install("model", origin={"url": url, "archive_info": {"hashes": {"sha256": "ab"}}})
    project.install("signed", origin={"url": f"{url}?token=hunter2", "archive_info": {}})
    environment, files = project.plan()
    assert files == {"requirements.txt": ["--require-hashes", f"model @ {url} --hash=sha256:ab"]}
    assert "signed" in environment.sources


def test_credentials_are_only_in_the_private_setup_file(project, monkeypatch):
    project.install("attrs")
    configuration = project.write("pip.conf", "[global]\nindex_url = https://a.example.org/simple\nfind-links = /here")
    project.write("pyproject.toml", '[[tool.uv.index]]\nname = "my-corp"\nurl = "https://b.example.org/simple"')
    netrc = project.write("netrc", "machine a.example.org login me password hunter2\ndefault login no password no")
    variables = {"PIP_CONFIG_FILE": configuration, "NETRC": netrc, "UV_INDEX": "https://c.example.org/"}
    for name, value in {**variables, "UV_INDEX_MY_CORP_USERNAME": "u", "UV_INDEX_MY_CORP_PASSWORD": "hunter@2"}.items():
        monkeypatch.setenv(name, str(value))
    environment, files = project.plan()
    assert files["requirements.txt"] == [
        "--index-url https://me:hunter2@a.example.org/simple",
        "--extra-index-url https://c.example.org/",
        "--extra-index-url https://u:hunter%402@b.example.org/simple",
        "attrs==1.0",
    ]
    assert "hunter" not in repr(environment)
    assert environment.setup_files[0][0].parent.stat().st_mode & 0o077 == 0

    said = "Retrying (Retry(total=0)) after 'refused': /hunter2/attrs/\nsee https://a.example.org/hunter2/\n"
    error = environment.explain(pitchin.Error("image", f"{said}ERROR: No matching distribution found for attrs==1.0"))
    assert "attrs cannot be installed" in error.message and "network" in error.hint and "hunter" not in str(error)


def test_a_stated_image_gets_only_the_stated_packages(project):
    project.install("attrs")
    environment, files = project.plan("mine:1", packages=["polars >= 1.9"])
    assert files["additions.txt"] == ["polars>=1.9"] and "requirements.txt" not in files
    assert "not those that are installed here" in environment.summary
    with pytest.raises(pitchin.EnvironmentMismatch, match="mine:1 has Python 3.9 on desk"):
        environment.check_python((3, 9, 1), "desk")


@pytest.mark.parametrize(("image", "package"), [("host", "attrs"), (None, "pitchin"), (None, "-e ."), (None, "a.whl")])
def test_bad_packages_are_refused(project, image, package):
    with pytest.raises(pitchin.Error) as raised:
        project.plan(image, packages=[package])
    assert raised.value.code == "usage"
