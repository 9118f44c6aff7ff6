"""Writes docs/reference from docstrings, the command's help and the OpenAPI document."""

import enum
import http.client
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
COMMAND = ROOT / "cli/target/torchstore/bin/torchstore"
ENVIRONMENT = {name: it for name, it in os.environ.items() if not name.startswith("TORCHSTORE_")}
MODULES = ["", ".spmd", ".transport", ".transport.types", ".utils"]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    lines = [list(heading), ["---"] * len(heading), *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def doc(of: Any) -> str:
    if not of.__doc__:
        sys.exit(f"{of!r} is public, and needs a docstring")
    return inspect.cleandoc(of.__doc__)


def call(name: str, of: Any) -> str:
    """Leaves the types out, since each Python prints them in its own way."""
    if isinstance(of, property):
        return f"`{name}`"
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(of).parameters.values()
        if each.name != "self"
    ]
    text = re.sub(r"<([\w.]+): \d+>", r"\1", str(inspect.Signature(parameters))).replace("'", '"')
    use = "await " if inspect.iscoroutinefunction(of) else ""
    if inspect.isasyncgenfunction(inspect.unwrap(of)):
        use = "async for ... in " if inspect.isasyncgenfunction(of) else "async with "
    return f"`{use}{name}{text}`"


def python_class(name: str, of: type, public: Sequence[type]) -> Iterator[str]:
    """What it has from a public base is listed there."""
    yield f"### {name}"
    if issubclass(of, enum.Enum):
        yield f"{codes(of.__members__)}\n\n{doc(of)}"
        return
    yield doc(of) if "Made by" in doc(of) else f"{call(name, of)}\n\n{doc(of)}"
    owners = [of, *(base for base in of.__mro__[1:] if base not in public)]
    if members := [
        (call(each, getattr(of, each)), doc(getattr(of, each)))
        for owner in owners
        for each, value in vars(owner).items()
        if each[0] != "_" and (inspect.isroutine(value) or isinstance(value, property))
    ]:
        yield table(["Member", "Does"], members)


def python_page() -> Iterator[str]:
    names: dict[Any, str] = {}
    for suffix in MODULES:
        module = importlib.import_module(f"torchstore{suffix}")
        for name in module.__all__:
            names.setdefault(getattr(module, name), f"{suffix}.{name}"[1:])
    classes = [each for each in names if inspect.isclass(each)]
    errors = [each for each in classes if hasattr(each, "retryable")]
    yield "# Python reference"
    yield "The names in `torchstore`. [Python](../python.md) explains how they go together."
    yield "## Functions"
    functions = filter(inspect.isfunction, names)
    yield table(["Call", "Does"], ((call(names[each], each), doc(each)) for each in functions))
    yield "## Errors"
    yield table(
        ["Error", "Is also a", "Retryable", "When"],
        (
            (
                f"`{each.__name__}`",
                codes(base.__name__ for base in each.__bases__ if base not in errors),
                "Yes" if getattr(each, "retryable", False) else "",
                doc(each),
            )
            for each in errors
        ),
    )
    yield "## Classes"
    for each in classes:
        if each not in errors:
            yield from python_class(names[each], each, classes)


def items(text: str) -> list[tuple[str, str]]:
    """The indented names of a help text, each with the description beside or below it."""
    text = re.sub(r"\n {7,}", "  ", text)
    found = re.findall(r"^ +((?:-\w, )?\S+) *(.*)", text, re.MULTILINE)
    return [each for each in found if each[0] not in ("-h, --help", "-V, --version")]


def command_page() -> Iterator[str]:
    manual = subprocess.check_output([COMMAND, "manual"], env=ENVIRONMENT, text=True)
    helps = {text.split()[2]: text.split("Exit codes:")[0] for text in manual.split("\f")[1:]}
    takers = defaultdict(list)
    for name, text in helps.items():
        for item in items(text):
            takers[item].append(name)

    def arguments(rows: Iterable[tuple[str, str]]) -> str:
        return table(["Argument", "Means"], ((f"`{name}`", means) for name, means in rows))

    yield "# Command reference"
    yield (
        "[Operations](../operations.md) and [Command line](../command-line.md) explain them.\n"
        "Most also take [shared options](#shared-options)."
    )
    shared = defaultdict(list)
    for item, names in takers.items():
        if item[0].startswith("-") and len(names) > 1:
            shared[codes(names)].append(item)
    for name, text in helps.items():
        usage, *description = re.findall(r"^\S.*", text, re.MULTILINE)
        yield f"## {name}"
        usage = re.sub(r"^Usage: | \[-\S+\]", "", usage)
        yield f"`{usage}`: {' '.join(description)}"
        own = [
            row for row in items(text) if row[1] and not any(row in it for it in shared.values())
        ]
        if own:
            yield arguments(own)
    yield "## Shared options"
    for names_text, rows in shared.items():
        yield f"Of {names_text}:\n\n{arguments(rows)}"
    yield "## Exit codes"
    yield table(["Code", "Means"], items(manual.split("Exit codes:")[-1]))


def open_api() -> Any:
    with subprocess.Popen(
        [COMMAND, "serve", "--owned", "--port=0", "--http-port=0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=ENVIRONMENT,
        text=True,
    ) as store:
        assert store.stdout
        connection = http.client.HTTPConnection(store.stdout.readline().split("http=")[1].strip())
        connection.request("GET", "/v3/api-docs")
        return json.load(connection.getresponse())


def rest_page() -> Iterator[str]:
    routes, parameters = [], {}
    for path, methods in sorted(open_api()["paths"].items()):
        for method, route in sorted(methods.items()):
            query = []
            for each in route.get("parameters", []):
                name, default = each["name"], each["schema"].get("default") or ""
                if each["in"] == "query":
                    query.append(f"**`{name}`**" if each["required"] else f"`{name}`")
                    query[-1] += f" ({default})" if default else ""
                if "description" in each:
                    parameters[f"`{name}`"] = each["description"]
            status = min(route["responses"])
            does = f"{route['summary'].rstrip('.')}. {route.get('description', '')}"
            routes.append((f"`{method.upper()} {path}`", ", ".join(query), status, does))
    yield "# REST reference"
    yield "[REST API](../rest.md) explains it. Bold is required, and defaults are in parentheses."
    yield table(["Route", "Query", "Status", "Does"], routes)
    yield table(["Parameter", "Means"], sorted(parameters.items()))


def main() -> None:
    sys.path.insert(0, str(ROOT / "client-python/src"))
    pages = {"python": python_page(), "commands": command_page(), "rest": rest_page()}
    with ThreadPoolExecutor() as pool:
        for name, body in zip(pages, pool.map("\n\n".join, pages.values()), strict=True):
            path = ROOT / f"docs/reference/{name}.md"
            text = f"<!-- Generated by scripts/reference.py. -->\n{body}\n"
            if sys.argv[1:] != ["--check"]:
                path.write_text(text)
            elif path.read_text() != text:
                sys.exit(f"{path.relative_to(ROOT)} is outdated: run scripts/reference.py")


if __name__ == "__main__":
    main()
