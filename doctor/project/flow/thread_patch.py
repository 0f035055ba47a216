"""The patch that repeats, at the start of a thread's work, what another thread set."""

import re
from collections.abc import Callable, Sequence

from gpudoctor.core.findings import Edit
from gpudoctor.project.flow import patches
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.state import Frame, Mark
from gpudoctor.project.flow.values import Constant, Place, Scope, path_of

Statements = Callable[[Frame, str], list[str]]
"""Given the function to patch and an expression for the device, the statements to add."""

_SHARED = "selected_device"
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh")


def repeat_in_thread(
    frames: Sequence[Frame], library: str, setter: Mark, device: Mark | None, statements: Statements
) -> tuple[Edit, ...]:
    """`frames` lead from the thread's start to its use of the GPU; `device` is the call that chose one."""
    functions = [frame for frame in frames if frame.closure]
    named = [frame for frame in functions if frame.closure and frame.closure.function.opening is not None]
    using_library = [frame for frame in named if library.encode() in frame.scope.source.lowered]
    frame = next(iter(using_library or named[::-1] or functions), None)
    if frame is None or frame.closure is None:
        return ()
    source, function = frame.scope.source, frame.closure.function
    expression = _device_expression(device, frame) if device else "0"
    is_conditional = bool(setter.place.conditions)
    origin = device or setter
    if (expression is None or is_conditional) and _can_share(origin.place, frame):
        return _through_shared_variable(origin, device is not None, frame, library, statements)
    lines = statements(frame, expression) if expression else []
    if function.opening is None and any(line.startswith("import ") for line in lines):
        return ()
    return patches.first_in(source, function, lines) if lines else ()


def _argument(mark: Mark) -> s.Node | None:
    """The expression for the device in `set_device(x)` or `Device(x).use()`."""
    node: s.Node = mark.place.node
    if isinstance(node, s.Call) and not node.arguments and isinstance(node.callee, s.Member):
        node = node.callee.owner
    first = node.arguments[0] if isinstance(node, s.Call) and node.arguments else None
    return first.value if isinstance(first, s.Pair) else first


def _device_expression(device: Mark, frame: Frame) -> str | None:
    """An expression that gives the device at the start of the frame's function."""
    assert frame.closure
    node, function = _argument(device), frame.closure.function
    if node and device.place.source is frame.scope.source and _is_visible(node, device, frame):
        return device.place._replace(node=node).text
    for parameter in function.parameters:
        if frame.scope.names.get(parameter.name) is device.value:
            return parameter.name
    members = frame.this.members if frame.this else {}
    for name, value in members.items():
        if value is device.value and frame.scope.source.language == "python" and function.name:
            return f"{function.parameters[0].name}.{name}"
        if value is device.value and function.name:
            return name
    ordinal = device.value.value if isinstance(device.value, Constant) else None
    return str(ordinal) if isinstance(ordinal, int) else None


def _is_visible(node: s.Node, device: Mark, frame: Frame) -> bool:
    """Whether `a.b.c` means the same in the frame as where the device was set."""
    while isinstance(node, s.Member):
        node = node.owner
    if not isinstance(node, s.Name) or frame.closure is None:
        return False
    there: Scope | None = device.frames[-1].scope.holder(node.name)
    if there is None or there is not frame.scope.holder(node.name):
        return False
    if frame.scope.source.language == "python":
        return True
    declared = re.search(rb"\b%s\b" % re.escape(patches.encoded(node.name)), frame.scope.source.code)
    return there.parent is None and declared is not None and declared.start() < frame.closure.function.start


def _can_share(setter: Place, frame: Frame) -> bool:
    """Whether a variable that the frame sees can be set on a line of its own, just ahead of the setter."""
    source, opening = setter.source, frame.closure.function.opening if frame.closure else None
    start, _ = patches.statement_around(source, setter.node)
    is_whole = re.fullmatch(rb"(?:[A-Z_a-z]+\()?", source.content[start : setter.node.start])
    if opening is None or not is_whole or patches.indentation(source, start) is None:
        return False
    if _SHARED.encode() in source.content:
        return False
    if source.language == "python":
        return patches.indentation(frame.scope.source, opening) is not None
    return source is frame.scope.source and not source.name.endswith(_HEADERS)


def _through_shared_variable(
    origin: Mark, has_device: bool, frame: Frame, library: str, statements: Statements
) -> tuple[Edit, ...]:
    """Makes the setter store the device in a shared variable, and the thread select it if it is set."""
    assert frame.closure
    source, function, node = frame.scope.source, frame.closure.function, _argument(origin)
    if has_device and node is None:
        return ()
    chosen = origin.place._replace(node=node).text if has_device and node else "0"
    setter, _ = patches.statement_around(origin.place.source, origin.place.node)
    if origin.place.source is not source:
        # The library's module is the one place that both files are sure to see.
        here, imports = python_name(frame, library)
        there, imports_there = python_name(origin.frames[-1], library)
        lines = [line for line in statements(frame, f"{here}.{_SHARED}") if line not in imports]
        guarded = [*imports, *_python_if(f'hasattr({here}, "{_SHARED}")', lines, frame)]
        assignment = [*imports_there, f"{there}.{_SHARED} = {chosen}"]
        assigned = patches.before(origin.place.source, setter, assignment)
        return (assigned, *patches.first_in(source, function, guarded))
    lines = statements(frame, _SHARED)
    if source.language == "python":
        declaration, guarded = f"{_SHARED} = None", _python_if(f"{_SHARED} is not None", lines, frame)
        assignment = [f"{_SHARED} = {chosen}"]
        if origin.frames[-1].closure:
            assignment.insert(0, f"global {_SHARED}")
    else:
        declaration, guarded = f"static int {_SHARED} = -1;", [f"if ({_SHARED} >= 0) {{ {' '.join(lines)} }}"]
        assignment = [f"{_SHARED} = {chosen};"]
    top = min(
        patches.statement_around(source, each, outermost=True)[0] for each in (function, origin.place.node)
    )
    additions = (
        {top: [declaration, ""], setter: assignment} if top != setter else {top: [declaration, *assignment]}
    )
    edits = [patches.before(source, offset, added) for offset, added in additions.items()]
    return (*edits, *patches.first_in(source, function, guarded))


def _python_if(test: str, lines: list[str], frame: Frame) -> list[str]:
    step = "\t" if b"\n\t" in frame.scope.source.content else "    "
    return [f"if {test}:", *(step + line for line in lines)]


def python_name(frame: Frame, module: str) -> tuple[str, list[str]]:
    """What a module is called as the frame's function begins, and the import that this takes, if any."""
    scope = frame.scope.parent if frame.closure else frame.scope
    while scope:
        for name, value in scope.names.items():
            if path_of(value) == module and (scope is frame.scope or name not in frame.scope.names):
                return name, []
        scope = scope.parent
    return module, [f"import {module}"]
