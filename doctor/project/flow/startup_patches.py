"""Patches for what a program does too late: choosing its GPUs, and forking."""

import json
import re

from gpudoctor.core.findings import Edit
from gpudoctor.project.flow import patches
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.spawns import FORKS
from gpudoctor.project.flow.state import Mark
from gpudoctor.project.flow.values import Constant, External, Invocation, Value, of_type

_MAIN_GUARD = re.compile(rb"^if\s+__name__\s*==\s*['\"]__main__['\"]", re.MULTILINE)


def moved_up(call: Invocation, value: Value, started: Mark) -> tuple[Edit, ...]:
    """Moves a constant CUDA_VISIBLE_DEVICES to the top of its file, if that is ahead of CUDA's start."""
    source = call.place.source
    is_ahead = any(each.scope.source is source for each in started.frames[:2])
    if (
        not is_ahead
        or call.name == "update"
        or not (isinstance(value, Constant) and isinstance(value.value, str))
    ):
        return ()
    start, end = patches.statement_around(source, call.place.node)
    if (start, end) != (call.place.node.start, call.place.node.end):
        return ()
    name, devices = '"CUDA_VISIBLE_DEVICES"', json.dumps(value.value)
    if call.name == "setdefault":
        setting = f"os.environ.setdefault({name}, {devices})"
    else:
        setting = f"os.environ[{name}] = {devices}"
    top = patches.python_top(source)
    if imported := re.compile(rb"import os[ \t]*\r?\n").match(source.content, top):
        added = patches.before(source, imported.end(), [setting])
    else:
        added = patches.before(source, top, ["import os", setting])
    return added, patches.removed(source, start, end)


def spawn_instead(fork: Invocation, method: Mark | None) -> tuple[Edit, ...]:
    """Asks for `spawn`. A child then imports the main file again, so that file must guard its work."""
    source, node = fork.place.source, fork.place.node
    if source.language != "python" or not _MAIN_GUARD.search(source.content) or not isinstance(node, s.Call):
        return ()
    contexts = [fork.receiver, fork.argument(None, "mp_context", "multiprocessing_context")]
    choices = [
        each.made_by.argument(0, "method") if isinstance(each, External) and each.made_by else each
        for each in contexts
    ]
    for choice in (*choices, method.value if method else None):
        for constant in of_type(Constant, choice):
            if constant.value == "fork" and isinstance(constant.place.node, s.Literal):
                return (constant.place.span.replaced(constant.place.text.replace("fork", "spawn")),)
    if fork.name == "DataLoader":
        return _with_keyword(fork, node, 'multiprocessing_context="spawn"')
    if fork.path in FORKS or "get_context" in fork.path:
        return ()
    guard = next((each for each in source.tree.named_children if _MAIN_GUARD.match(each.text or b"")), None)
    body = guard.child_by_field_name("consequence") if guard else None
    if body is None:
        return ()
    module = "multiprocess" if fork.path.startswith("multiprocess.") else "multiprocessing"
    lines = [f"import {module}", f'{module}.set_start_method("spawn")']
    return (patches.before(source, body.start_byte, lines),)


def _with_keyword(call: Invocation, node: s.Call, keyword: str) -> tuple[Edit, ...]:
    if not node.arguments or call.argument(None, "multiprocessing_context"):
        return ()
    end = node.arguments[-1].end
    is_bare = call.place.source.content[end : node.end].count(b")") == 1
    return (call.place.source.edit(end, end, patches.encoded(f", {keyword}")),) if is_bare else ()
