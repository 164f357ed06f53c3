"""Makes the files beside this one the package `_pitchin`, and runs one of them.

    python3 -c LOADER MODULE BUNDLE [ARGUMENT...]

BUNDLE holds each module's name and source, with form feeds between. If it is empty, it is taken from
the environment. Every short job pays for what these modules import, so they import little, and late.
"""

import os
import sys


class Bundle:
    """Compiles a module when it is first imported."""

    def __init__(self, text: str) -> None:
        fields = text.split("\f")
        self.text = text
        self.sources = {"_pitchin." + fields[at]: fields[at + 1] for at in range(0, len(fields), 2)}
        self.sources["_pitchin"] = ""

    def find_spec(self, name: str, *_: object) -> object:
        spec = sys.modules["_frozen_importlib"].ModuleSpec
        return spec(name, self, is_package=name == "_pitchin") if name in self.sources else None

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        names = vars(module)
        exec(compile(self.sources[names["__name__"]], f"<{names['__name__']}>", "exec"), names)


def main() -> None:
    name, text = sys.argv[1:3]
    sys.meta_path.insert(0, Bundle(text or os.environ.pop("PITCHIN_BUNDLE")))  # type: ignore[arg-type]
    # A file in the working folder must not take the place of a standard module that these need.
    if sys.path[0] == "":
        del sys.path[0]
    __import__("_pitchin." + name, fromlist=["main"]).main(*sys.argv[3:])


if __name__ == "__main__":
    main()
