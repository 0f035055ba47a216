"""What cannot be done once CUDA has started in a process: fork it, or choose its visible devices."""

import re
from collections.abc import Iterator

from gpudoctor.core.findings import Edit
from gpudoctor.facts.flow import ForkAfterCuda, LateVisibleDevices
from gpudoctor.facts.project import Site
from gpudoctor.project.flow import startup_patches
from gpudoctor.project.flow.files import Files
from gpudoctor.project.flow.rule import Rule
from gpudoctor.project.flow.rules.cuda_calls import needs_cuda, puts_on_gpu, starts_cuda
from gpudoctor.project.flow.rules.sessions import opens_cuda_session
from gpudoctor.project.flow.spawns import CHILD_STARTED
from gpudoctor.project.flow.spawns_python import START_METHOD
from gpudoctor.project.flow.state import PROCESS_WIDE, Mark, State, Thread
from gpudoctor.project.flow.syntax import Loop, Name
from gpudoctor.project.flow.values import (
    Constant,
    Invocation,
    Mapping,
    Value,
    is_constant,
    of_type,
    options,
    path_of,
)

_STARTED = f"{PROCESS_WIDE}cuda started"
_COUNTED = f"{PROCESS_WIDE}devices counted"
_ASKS_NVML = f"{PROCESS_WIDE}asks nvml"
_VISIBLE = f"{PROCESS_WIDE}visible devices"
_NAMES_FORK = re.compile(r"\bfork\b")
_VARIABLE = "CUDA_VISIBLE_DEVICES"
_SETS_VARIABLE = {"os.environ.__setitem__", "os.environ.setdefault", "os.putenv", "setenv", "_putenv_s"}
_STARTS_PROGRAM = (
    "subprocess.", "os.system", "os.popen", "os.exec", "os.spawn", "asyncio.create_subprocess", "ray.init",
    "joblib.", "system", "popen", "execv", "execl", "posix_spawn", CHILD_STARTED,
)  # fmt: skip
_KEEPS_ON_GPU = {"eval", "train", "half", "float", "share_memory", "share_memory_", "__arithmetic__"}
_WORKS_ON_GPU = re.compile(
    r"__call__|__arithmetic__|forward|generate|run\w*|cpu|item|sum|mean|get|tolist|clone|\w+[^_]_"
)


def _assigned(call: Invocation, variable: str) -> Value | None:
    """The value that a call gives to an environment variable."""
    first = call.argument(0)
    if call.path in _SETS_VARIABLE and is_constant(first, variable):
        return call.argument(1)
    if call.path == "os.environ.update":
        mappings = (*of_type(Mapping, first), call.keywords)
        entries = [entry for pairs in mappings for entry in pairs.find(variable)]
        return entries[0].value if entries else None
    if call.path in ("putenv", "_putenv") and isinstance(first, Constant):
        return first if str(first.value).startswith(f"{variable}=") else None
    return None


def _restores(value: Value) -> bool:
    return any(path_of(each).startswith(("os.environ", "os.getenv", "getenv")) for each in options(value))


class CudaStart(Rule):
    def __init__(self, state: State, files: Files) -> None:
        super().__init__(state)
        self._files = files
        self._forks: dict[Thread, ForkAfterCuda] = {}
        self._late: list[LateVisibleDevices] = []
        self._maybe_late: dict[Thread, list[LateVisibleDevices]] = {}
        """Settings since a thread's last use of CUDA, which may yet prove to be meant for a child."""
        self._set_in_loop: dict[Loop, Invocation] = {}

    def called(self, call: Invocation, result: Value) -> None:
        state, marks = self.state, self.state.thread.marks
        if call.path.startswith(_STARTS_PROGRAM):
            # The variable was meant for the child, which reads it again.
            self._maybe_late.pop(state.thread, None)
            self._set_in_loop.clear()
        elif (value := _assigned(call, _VARIABLE)) is not None:
            self._set_visible(call, value)
        elif _assigned(call, "PYTORCH_NVML_BASED_CUDA_CHECK"):
            state.set_mark(_ASKS_NVML, call)
        elif call.path in ("torch.cuda.device_count", "torch.cuda.is_available"):
            key = _COUNTED if call.name == "device_count" or _ASKS_NVML in marks else _STARTED
            if key not in marks:
                state.set_mark(key, call)
        elif self._needs_cuda(call, result):
            self._check_fork(call)
            self._late += self._maybe_late.pop(state.thread, ())
            for loop in state.loops:
                if setting := self._set_in_loop.pop(loop, None):
                    self._late.append(LateVisibleDevices(setting.place.span, started=call.place.span))
            if _STARTED not in marks:
                state.set_mark(_STARTED, call)
        elif _STARTED not in marks and starts_cuda(call):
            state.set_mark(_STARTED, call)

    @staticmethod
    def _needs_cuda(call: Invocation, result: Value) -> bool:
        """Also notes which values now live on the GPU."""
        receiver = call.receiver
        if opens_cuda_session(call) or puts_on_gpu(call):
            result.on_gpu = True
            is_module = "torch.nn." in call.path or "Module" in call.path
            if receiver and is_module and call.name in ("cuda", "to"):
                receiver.on_gpu = True
            return True
        if receiver and receiver.on_gpu and call.name in _KEEPS_ON_GPU:
            result.on_gpu = True
        is_used = bool(receiver and receiver.on_gpu and _WORKS_ON_GPU.fullmatch(call.name))
        has_gpu_argument = any(each.on_gpu for each in call.arguments)
        is_operand = has_gpu_argument and call.path.startswith(("torch.", "cupy.", "print"))
        return is_used or is_operand or call.callee.on_gpu or needs_cuda(call)

    def _check_fork(self, use: Invocation) -> None:
        child: Thread | None = self.state.thread
        while child and child.kind == "thread":
            child = child.parent
        started = child.mark(_STARTED, inherited=True) if child and child.kind == "fork" else None
        if child and started and child.started_by and child not in self._forks:
            fork, method = child.started_by, child.mark(START_METHOD, inherited=True)
            names_fork = bool(_NAMES_FORK.search(fork.place.text))
            is_explicit = method is not None or "get_context" in fork.path or names_fork
            is_library = child.parent is not None and child.parent.kind == "caller"
            if is_library and not is_explicit and self._files.may_choose_start_method:
                return
            self._forks[child] = ForkAfterCuda(
                fork.place.span,
                started=started.place.span,
                use=use.place.span,
                explicit=is_explicit,
                conditional=bool(use.place.conditions or started.place.conditions),
                edits=startup_patches.spawn_instead(fork, method),
            )

    def _set_visible(self, call: Invocation, value: Value) -> None:
        thread = self.state.thread
        earlier = thread.mark(_VISIBLE)
        self.state.set_mark(_VISIBLE, call, value)
        started = thread.mark(_STARTED) or thread.mark(_COUNTED)
        loop = self.state.loops[-1] if self.state.loops and started is None else None
        if loop and isinstance(loop.target, Name) and loop.target.name in re.findall(r"\w+", call.place.text):
            self._set_in_loop[loop] = call
        if started is None or (thread.kind == "fork" and _STARTED in thread.inherited) or _restores(value):
            return
        is_repeated = earlier and (
            call.name == "setdefault" or _same(earlier.value, value) or earlier.place.node is call.place.node
        )
        is_guess = thread.kind == "caller" and started.thread_kind != "caller"
        if not is_repeated and not is_guess and not started.place.excludes(call.place):
            edits = self._moved(call, value, started) if earlier is None else ()
            site = LateVisibleDevices(call.place.span, started=started.place.span, edits=edits)
            self._maybe_late.setdefault(thread, []).append(site)

    def _moved(self, call: Invocation, value: Value, started: Mark) -> tuple[Edit, ...]:
        if call.place.conditions or self.state.loops or call.place.source.language != "python":
            return ()
        return startup_patches.moved_up(call, value, started)

    def sites(self) -> Iterator[Site]:
        yield from self._forks.values()
        yield from self._late
        yield from (site for sites in self._maybe_late.values() for site in sites)


def _same(first: Value | None, second: Value) -> bool:
    return first is second or (isinstance(second, Constant) and is_constant(first, second.value))
