"""The Jinja2 environment for `templates/`, with a quoting filter for each shell."""

import shlex
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gpudoctor import templates
from gpudoctor.core.wording import printable


def _fish(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _powershell(text: str) -> str:
    # PowerShell takes typographic single quotes for quotes too.
    return "'" + "".join(char * 2 if char in "'‘’‚‛" else char for char in text) + "'"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(templates.__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(sh=shlex.quote, fish=_fish, powershell=_powershell, comment=printable)
    return environment


def render(template: str, **values: Any) -> str:
    """Templates pass every value through a filter: `comment`, a shell's name, or one in `values`."""
    return _environment().get_template(template).render(**values)
