"""What a `run` block gets in place of an object that exists only in Snakemake's own process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn


class StandIn:
    def __init__(self, name: str, attributes: Mapping[str, object]) -> None:
        vars(self).update(attributes, _name=name)

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        # With an AttributeError, `getattr` and `hasattr` would go on with a wrong answer.
        raise RuntimeError(
            f"`{self._name}.{attribute}` is not available in a rule that runs on another computer\n"
            "hint: compute the value in `input` or `params`, or add `localrule: True` to the rule"
        )
