"""Programs with code of their own."""

import pytest

import pitchin
from pitchin.executor import WorkerLost


def test_main_travels_and_its_classes_come_back_as_themselves(output_of):
    main = """
        import dataclasses, enum, traceback
        import pitchin

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Point:
            x: int
            colour: Colour

            def scaled(self):
                return Point(self.x * SCALE, self.colour)

        def prepare():
            global model
            model = "loaded"

        def look():
            seen.append(model)
            return seen

        def fail():
            raise ValueError("from this line")

        SCALE, model, seen = 2, None, []
        with pitchin.Executor(1, "host", initializer=prepare) as pool:
            method = Point.scaled
            point = pool.submit(Point(1, Colour.RED).scaled).result()
            assert type(point) is Point and point == Point(2, Colour.RED) and Point.scaled is method
            SCALE = 10
            assert point.scaled().x == pool.submit(point.scaled).result().x == 20
            assert [pool.submit(look).result() for _ in range(2)] == [["loaded"]] * 2
            print(pool.submit(fail).exception().__cause__)
    """
    assert 'raise ValueError("from this line")' in output_of(main)


def test_modules_travel_when_imported_and_their_data_when_used(output_of):
    main = """
        import pitchin, shop

        with pitchin.Executor(image="host") as pool:
            print(pool.submit(shop.fetched).result())
            print(pool.submit(shop.read).result())
            print(set(pool.map(shop.late, range(8))))
    """
    shop = """
        import importlib.resources, os, pkgutil, sqlite3
        from pathlib import Path

        HERE = Path(__file__).resolve().parent

        def fetched():
            return [entry.name for entry in os.scandir(HERE / "data") if entry.is_file()]

        def read():
            return [
                (HERE / "data/a.txt").read_text(),
                (importlib.resources.files("shop") / "data/b.txt").read_text(),
                pkgutil.get_data("shop", "data/c.txt").decode(),
                (HERE / "data/d.txt").is_file(),
                sorted(fetched()),
                [(HERE / name).exists() for name in (".env", "key.pem", "../notes.txt")],
                [module.name for module in pkgutil.iter_modules(__path__)],
            ]

        def late(_):
            from .tills import change
            import loose.helper
            return change.COINS + loose.helper.NOTES
    """
    files = {
        "shop/__init__.py": shop,
        "shop/tills/__init__.py": "",
        "shop/tills/change.py": "COINS = 1",
        "loose/helper.py": "NOTES = 10",
        **{f"shop/data/{name}.txt": name for name in ("a", "b", "c", "d", "unused")},
        **dict.fromkeys(["shop/.env", "shop/key.pem", "notes.txt"], "private"),
    }
    assert output_of(main, files).splitlines() == [
        "[]",
        "['a', 'b', 'c', True, ['a.txt', 'b.txt', 'c.txt', 'd.txt'], [False, False, False], ['tills']]",
        "{11}",
    ]


def test_a_module_that_is_run_as_main_can_import_its_siblings(output_of):
    tool = """
        import pitchin

        def price():
            from .prices import TEA
            return TEA

        with pitchin.Executor(1, "host") as pool:
            print(pool.submit(price).result())
    """
    main = "import runpy; runpy.run_module('shop.tool', run_name='__main__', alter_sys=True)"
    assert output_of(main, {"shop/__init__.py": "", "shop/tool.py": tool, "shop/prices.py": "TEA = 3"}) == "3\n"


def test_a_pure_package_travels_and_a_compiled_one_says_why_not(output_of):
    main = """
        import importlib, sys
        import pitchin

        sys.path.append("site-packages")
        with pitchin.Executor(1, "host") as pool:
            print(pool.submit(lambda: importlib.import_module("pure").VERSION).result())
            print(pool.submit(importlib.import_module, "fast").exception())
    """
    files = {
        "site-packages/pure/__init__.py": "from importlib.metadata import version; VERSION = version('pure')",
        "site-packages/pure-1.5.dist-info/METADATA": "Name: pure\nVersion: 1.5\n",
        "site-packages/pure-1.5.dist-info/RECORD": "pure/__init__.py,,\npure-1.5.dist-info/METADATA,,\n",
        "site-packages/fast/__init__.py": "",
        "site-packages/fast/_core.so": "",
    }
    version, error, hint = output_of(main, files).splitlines()
    assert version == "1.5"
    assert error == "No module named 'fast': the worker lacks it, and it has compiled code, so it cannot be sent"
    assert hint.startswith("hint: Workers have the packages of the worker's own Python")


def test_joblib_spreads_with_no_n_jobs_and_follows_an_edit(output_of, cluster):
    main = """
        import importlib, os
        import joblib, pitchin.joblib, shop

        def places(function):
            with joblib.parallel_config(backend="pitchin", image="host"):
                return set(joblib.Parallel()(joblib.delayed(function)() for _ in range(20)))

        hosts = set()
        while hosts != {"desk", "tower"}:
            hosts |= places(lambda: os.environ["PITCHIN_COMPUTER"])
        print(places(shop.price))
        with open("shop.py", "w") as file:
            file.write("def price(): return 20")
        print(places(importlib.reload(shop).price))
    """
    cluster.wait_until_empty()
    assert output_of(main, {"shop.py": "def price(): return 1"}) == "{1}\n{20}\n"


def test_a_call_that_runs_out_of_memory_says_so():
    with pitchin.Executor(1, "host", memory="100m", attempts=1) as pool:
        with pytest.raises(WorkerLost, match="(?s)SIGKILL .attempt 1 of 1.*out of memory"):
            pool.submit(lambda: len(b"x" * (400 << 20))).result()
        assert pool.submit(abs, -1).result() == 1


@pytest.mark.parametrize(
    ("keywords", "kind", "text"),
    [
        ({"max_workers": 1.5}, TypeError, "max_workers must be an integer"),
        ({"cpus": 0}, ValueError, "cpus must be greater than 0"),
        ({"memory": "lots"}, pitchin.Error, "is not a size"),
        ({"imgae": "host"}, TypeError, "imgae"),
        ({"on": "attic"}, pitchin.Error, "none of your own computers is called 'attic'"),
        ({"cpus": 64}, pitchin.Error, "desk: it gives only 2 cores to jobs"),
        ({"files": ["missing.csv"]}, pitchin.Error, "missing.csv"),
    ],
)
def test_bad_keywords_fail_at_once(keywords, kind, text):
    with pytest.raises(kind, match=text):
        pitchin.Executor(image="host", **keywords)
