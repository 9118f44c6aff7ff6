"""The recipes in docs/frameworks, which the tests run as they stand there."""

import re

from harness import CLONE


def recipe(page, language="python", number=0):
    text = (CLONE / f"docs/frameworks/{page}.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[number]


def run(page, number=0, **given):
    """Returns its variables. `given` has those that it takes from the reader's own program."""
    exec(compile(recipe(page, number=number), f"{page}.md", "exec"), given)
    return given
