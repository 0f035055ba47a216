"""The import statements at the left margin of Python source, found without parsing it."""

import re
import textwrap
from collections.abc import Iterator

BLOCK = r".*+((?:\n(?: .*)?(?=\n))++)"
"""The rest of a line that opens a block, and the block. Its last line's end is left for the next match."""
_STATEMENT = re.compile(r"\n(?:from +([\w.]+) +import +(\([^)]*\)|[^\n#;]*)|import +([^\n#;]*))")
_NOT_A_NAME = re.compile(r"#.*|[()\\]")


def _names(text: str) -> list[str]:
    words = (each.split() for each in _NOT_A_NAME.sub("", text).split(","))
    return [each[0] for each in words if each and each[0].replace(".", "").isidentifier()]


def absolute_name(name: str, package: str) -> str:
    rest = name.lstrip(".")
    if rest == name:
        return name
    return ".".join(filter(None, (package.rsplit(".", len(name) - len(rest) - 1)[0], rest)))


def statements(source: str, package: str) -> Iterator[tuple[str, list[str]]]:
    """Each module that is imported, and the names that are taken from it."""
    for module, taken, plain in _STATEMENT.findall(source):
        if module:
            yield absolute_name(module, package), _names(taken)
        else:
            yield from ((name, []) for name in _names(plain))


def moved_to_margin(block: str) -> str:
    """The text of an indented block's own import statements."""
    return "".join(each[0] for each in _STATEMENT.finditer("\n" + textwrap.dedent(block)))
