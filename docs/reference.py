"""Write the API reference, one page made from the docstrings and the commands' help.

Run `python docs/reference.py [OUT]`. It looks at the live objects, since `@takes` and `@documented`
make signatures and docstrings that are not in the source.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from html import escape
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from numpydoc.docscrape import NumpyDocString  # type: ignore[import-untyped]
from click.testing import CliRunner

from fastagg import __version__
from fastagg._cli import app

MODULES = ("fastagg", "fastagg.sklearn", "fastagg.dask", "fastagg.spark")
LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")
OUTPUT = Path(__file__).parents[1] / "build" / "reference.html"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h3 { border-top: 1px solid #ccc; margin-top: 2rem; padding-top: 1rem }
pre { background: #f4f4f4; padding: .7rem; white-space: pre-wrap }
dd p { margin: 0 0 .5rem }
"""


class Entry(NamedTuple):
    name: str
    html: str
    is_member: bool = False


def prose(lines: list[str]) -> str:
    """Paragraphs with `code` marked. Those that are indented or list things keep their lines."""
    html = []
    for paragraph in filter(str.strip, escape("\n".join(lines)).split("\n\n")):
        tag = "pre" if re.search(r"^( |- )", paragraph, re.MULTILINE) else "p"
        marked = re.sub(r"`+([^`]+)`+", r"<code>\1</code>", paragraph)
        html.append(f"<{tag}>{marked}</{tag}>")
    return "".join(html)


def explained(target: Any) -> str:
    parsed = NumpyDocString(inspect.getdoc(target) or "")
    html = [prose(parsed["Summary"]), prose(parsed["Extended Summary"])]
    for section in LISTS:
        items = [
            f"<dt><b>{escape(name)}</b> <i>{escape(kind)}</i></dt><dd>{prose(lines)}</dd>"
            for name, kind, lines in parsed[section]
            if not name.startswith("_")
        ]
        html += [f"<h4>{section}</h4><dl>{''.join(items)}</dl>"] if items else []
    html.append(prose(parsed["Notes"]))
    if examples := "\n".join(parsed["Examples"]):
        html.append(f"<h4>Examples</h4><pre>{escape(examples)}</pre>")
    return "".join(html)


def call(name: str, target: Any) -> str:
    """The public parameters and their defaults. The docstring gives their types in words."""
    is_error = inspect.isclass(target) and issubclass(target, Exception)
    if is_error or not callable(target):
        return ""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(target).parameters.values()
        if each.name != "self" and not each.name.startswith("_") and each.kind != each.VAR_KEYWORD
    ]
    return f"<pre>{escape(name + str(inspect.Signature(parameters)))}</pre>"


def members(cls: type) -> Iterator[str]:
    """Its public methods and properties, without those that another library gives it."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        owner = next(base for base in cls.__mro__ if name in vars(base))
        is_ours = owner.__module__.startswith("fastagg") and not name.startswith("set_")
        is_public = name == "__call__" or not name.startswith("_")
        is_code = inspect.isfunction(member) or isinstance(
            member, classmethod | property | cached_property
        )
        if is_ours and is_public and is_code:
            yield name


def objects(module: str) -> Iterator[Entry]:
    namespace = import_module(module)
    for name in sorted(namespace.__all__):
        target = getattr(namespace, name)
        yield Entry(f"{module}.{name}", call(name, target) + explained(target))
        for member in members(target) if inspect.isclass(target) else ():
            value = getattr(target, member)
            yield Entry(f"{module}.{name}.{member}", call(member, value) + explained(value), True)


def commands() -> Iterator[Entry]:
    for command in app.registered_commands:
        assert command.callback is not None
        name = command.callback.__name__
        result = CliRunner().invoke(app, [name, "--help"], prog_name="fastagg", terminal_width=96)
        assert result.exit_code == 0, result.output
        yield Entry(f"fastagg {name}", f"<pre>{escape(result.output)}</pre>")


def page() -> str:
    chapters = {module: objects(module) for module in MODULES} | {"Commands": commands()}
    index, body = [], []
    for title, entries in chapters.items():
        links = []
        body.append(f"<h2>{title}</h2>")
        for name, html, is_member in entries:
            anchor = name.replace(" ", "-")
            body.append(f'<h3 id="{anchor}">{name}</h3>{html}')
            if not is_member:
                links.append(f'<a href="#{anchor}">{re.split("[. ]", name)[-1]}</a>')
        index.append(f"<p><b>{title}</b>: {', '.join(links)}</p>")
    title = f"fastagg {__version__}: reference"
    head = f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>'
    return "\n".join([head, f"<h1>{title}</h1>", *index, *body, ""])


if __name__ == "__main__":
    output = Path(sys.argv[1]) if sys.argv[1:] else OUTPUT
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(page(), encoding="utf-8")
    print(f"Wrote {output}")
