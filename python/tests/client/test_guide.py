"""Each example of docs/python-client.md prints what the page says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

GUIDE = Path("python-client.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```\n(?:```text\n(.*?)```)?", GUIDE, re.DOTALL)
assert EXAMPLES


@pytest.mark.parametrize(("code", "printed"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(code, printed):
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == printed
