"""Caffe's mode and device belong to a thread, and every new thread starts on the CPU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpudoctor.core.findings import Edit
from gpudoctor.facts.flow import CaffeBuild, UnsetInThread, shared_folders
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.rule import Rule
from gpudoctor.project.flow.state import Frame, Mark, State, Thread
from gpudoctor.project.flow.thread_patch import python_name, repeat_in_thread
from gpudoctor.project.flow.values import (
    Constant,
    Instance,
    Invocation,
    Place,
    Value,
    is_constant,
    of_type,
    options,
    path_of,
    truth,
)

_MODE, _DEVICE = "caffe mode", "caffe device"
_SETS_MODE = re.compile(r"caffe\.(?:\w+\.)?set_mode_[gc]pu|(?:caffe\.)?Caffe\.set_mode|set_mode_[gc]pu")
_SETS_DEVICE = re.compile(r"caffe\.(?:\w+\.)?set_device|(?:caffe\.)?Caffe\.SetDevice|set_device")
# A function whose body is not in the project, and whose name says what it does.
_WRAPPER = re.compile(r"(?:caffe_?)?set_?(?:caffe_?)?(?:[gc]pu_?)?(?:mode(?:_?[gc]pu)?|gpu)", re.IGNORECASE)
_MAY_SET = re.compile(
    r"(?:init|set|use|enable|prepare)\w*(?:caffe|gpu)|init_?thread|(?:caffe|gpu|thread)_?(?:init|setup)",
    re.IGNORECASE,
)
_INFERS = re.compile(
    r"(?<![a-z])(?:[dD]etect|[fF]orward|[pP]redict|[iI]nfer|[cC]lassify|run_?[nN]et)|(?<=[a-z])(?:Detect|Forward|Predict)"
)
_NET = re.compile(
    r"(?:caffe\.(?:\w+\.)*)?(?:Net|Classifier|Detector|\w*Solver|get_solver|SolverRegistry\.CreateSolver)\(\)"
)
_RUNS_ANY_NET = re.compile(r"forward(?:_all|_backward_all)?|Forward(?:Prefilled|From|To|FromTo|Backward)?")
_RUNS_CAFFE_NET = re.compile(
    r"backward|predict|detect_\w+|step|solve|_forward|Backward\w*|Step|Solve|TestAll"
)
_OTHER_LIBRARIES = ("torch", "cv", "mxnet", "chainer", "std.")
_MAY_BE_NET = re.compile(r"^\?|net|model|caffe|solver|classif|detect|load", re.IGNORECASE)
_OTHER_NETS = (b"torch", b"dnn", b"mxnet", b"chainer")


@dataclass
class _Use:
    """A thread that runs a net or skips its setter, and whether it had set the mode and the device."""

    thread: Thread
    frames: list[Frame]
    call: Invocation | None
    has_mode: bool
    has_device: bool
    by_name_alone: bool = False


@dataclass
class _Guard:
    test: Place
    cause: Value
    setter: Mark
    hides_net: bool


def _is_caffe_file(place: Place) -> bool:
    return b"caffe" in place.source.lowered


def _is_wrapper(call: Invocation) -> bool:
    is_named_like_one = "caffe" in call.path.lower() and bool(_WRAPPER.fullmatch(call.name))
    return is_named_like_one and not _SETS_MODE.fullmatch(call.path)


def _sets_mode(call: Invocation) -> bool:
    return bool(_SETS_MODE.fullmatch(call.path)) or _is_wrapper(call)


def _may_set(call: Invocation) -> bool:
    """Whether the call may set the mode: a helper named like a setter, or `getattr(caffe, ...)`."""
    if call.path == "getattr":
        return path_of(call.argument(0)) == "caffe"
    is_library_call = call.path.startswith(("caffe.", "Caffe.", *_OTHER_LIBRARIES))
    return bool(_MAY_SET.match(call.name)) and not is_library_call


def _asks_for_gpu(call: Invocation) -> bool:
    first = call.argument(0)
    on_cpu = first is not None and all(
        path_of(e).endswith("CPU")
        or is_constant(e, "cpu", "CPU")
        or (isinstance(e, Constant) and e.value is False)
        for e in options(first)
    )
    return "cpu" not in call.name.lower() and not on_cpu


def _is_net(value: Value | None) -> bool:
    paths = [path_of(each) for each in options(value)]
    paths += [f"{base}()" for each in of_type(Instance, value) for base in each.of.external_bases]
    return any(_NET.match(path) for path in paths)


def _runs_net(call: Invocation) -> bool:
    if _is_net(call.receiver) and (call.path.startswith("caffe.") or _is_caffe_file(call.place)):
        return bool(_RUNS_ANY_NET.fullmatch(call.name) or _RUNS_CAFFE_NET.fullmatch(call.name))
    if _RUNS_ANY_NET.fullmatch(call.name) and call.receiver:
        may_be_net = call.name[0].isupper() or _MAY_BE_NET.search(call.path + call.place.text)
        has_others = any(word in call.place.source.content for word in _OTHER_NETS)
        return bool(may_be_net) and not has_others and not call.path.startswith(_OTHER_LIBRARIES)
    is_given_one = any(_is_net(each) and not path_of(each).rpartition("()")[2] for each in call.arguments)
    return bool(_INFERS.search(call.name)) and (is_given_one or "caffe" in call.path.lower())


class CaffeMode(Rule):
    def __init__(self, state: State, builds: list[CaffeBuild]) -> None:
        super().__init__(state)
        self.builds = builds
        self.gpu_setters: list[Mark] = []
        self.device_setters: list[Mark] = []
        self.cpu_chosen = False
        self.uses: dict[Thread, _Use] = {}
        self.guards: dict[Thread, _Guard] = {}

    def called(self, call: Invocation, result: Value) -> None:
        state, thread = self.state, self.state.thread
        if _sets_mode(call):
            mark = state.set_mark(_MODE, call)
            if _is_wrapper(call):
                state.set_mark(_DEVICE, call)
            if _asks_for_gpu(call):
                self.gpu_setters.append(mark)
            else:
                self.cpu_chosen = True
        elif _SETS_DEVICE.fullmatch(call.path) and _is_caffe_file(call.place):
            self.device_setters.append(state.set_mark(_DEVICE, call, call.argument(0)))
        elif call.path == "cudaSetDevice":
            state.set_mark(_DEVICE, call, call.argument(0))
        elif thread.kind not in ("thread", "main") or self._has_run_net(thread):
            return
        elif _runs_net(call):
            self._note(call)
        elif thread.kind == "thread" and _may_set(call):
            state.set_mark(_MODE, call)
            state.set_mark(_DEVICE, call)
        elif (
            thread.kind == "thread" and _INFERS.search(call.name) and not call.path.startswith(("cv", "std."))
        ):
            self._note(call, by_name_alone=True)

    def _has_run_net(self, thread: Thread) -> bool:
        use = self.uses.get(thread)
        return use is not None and use.call is not None and not use.by_name_alone

    def _note(self, call: Invocation | None, by_name_alone: bool = False) -> None:
        thread = self.state.thread
        frames = self.state.frames[thread.depth :]
        self.uses[thread] = _Use(
            thread, frames, call, _MODE in thread.marks, _DEVICE in thread.marks, by_name_alone
        )

    def wants_skipped(self) -> bool:
        thread = self.state.thread
        return thread.kind == "thread" and _MODE not in thread.marks and thread not in self.guards

    def skipped(self, calls: list[Invocation], test: Place, cause: Value) -> None:
        setter = next((call for call in calls if _sets_mode(call) and _asks_for_gpu(call)), None)
        if setter:
            mark = Mark(setter, tuple(self.state.frames))
            self.guards[self.state.thread] = _Guard(test, cause, mark, any(map(_runs_net, calls)))
            if self.state.thread not in self.uses:
                self._note(None)

    def sites(self) -> Iterator[UnsetInThread]:
        for thread, use in self.uses.items():
            site = self._in_main(use) if thread.kind == "main" else self._in_worker(use)
            if site and not self._is_process_wide(site.at.path):
                yield site

    def _is_process_wide(self, path: str) -> bool:
        """The project's own copy of Caffe decides, the nearest if it has several; then a fork's name."""
        copies = [build for build in self.builds if build.is_source]
        if not copies:
            return bool(self.builds)
        nearest = max(copies, key=lambda each: (shared_folders(each.at.path, path), each.process_wide))
        return nearest.process_wide

    def _in_main(self, use: _Use) -> UnsetInThread | None:
        setter = next((each for each in self.gpu_setters if each.thread_kind == "thread"), None)
        if use.call is None or setter is None or _MODE in use.thread.marks:
            return None
        at = use.call.place.span
        return UnsetInThread(
            at, library="Caffe", missing="mode", set_at=setter.place.span, use=at, in_main=True
        )

    def _in_worker(self, use: _Use) -> UnsetInThread | None:
        thread, guard = use.thread, self.guards.get(use.thread)
        above = of_type(Mark, thread.inherited.get(_MODE))
        setters = [each for each in above or self.gpu_setters if _asks_for_gpu(each.call)]
        device = thread.mark(_DEVICE, inherited=True) or next(iter(self.device_setters), None)
        if device and (device.value is None or use.has_device):
            device = None
        if use.has_mode:
            wants_gpu = any(_asks_for_gpu(each.call) for each in of_type(Mark, thread.marks.get(_MODE)))
            is_elsewhere = device and _DEVICE in thread.inherited and not is_constant(device.value, 0)
            setters = [device] if device and wants_gpu and is_elsewhere else []
        elif not setters and guard and not above:
            setters = [guard.setter]
        elif not setters and device and not self.cpu_chosen:
            setters = [device]
        if not setters or thread.started_by is None or not self._has_evidence(use, setters[0], guard):
            return None
        return UnsetInThread(
            thread.started_by.place.span,
            library="Caffe",
            missing="device" if use.has_mode else "mode",
            set_at=setters[0].place.span,
            use=use.call.place.span if use.call else None,
            guard=guard.test.span if guard and not use.has_mode else None,
            edits=(guard and _passing_true(guard, thread)) or _patch(use, setters[0], device),
        )

    @staticmethod
    def _has_evidence(use: _Use, setter: Mark, guard: _Guard | None) -> bool:
        """Where no net is seen to run, the setter must be one that is skipped, or a wrapper's."""
        if use.call is None:
            return guard is not None and not guard.hides_net and _MODE not in use.thread.marks
        return not use.by_name_alone or _is_wrapper(setter.call) or guard is not None


def _passing_true(guard: _Guard, thread: Thread) -> tuple[Edit, ...]:
    """Turns the false that the thread is started with into true."""
    start = thread.started_by.place if thread.started_by else None
    for flag in of_type(Constant, guard.cause.members.get("from", guard.cause)):
        source, node = flag.place.source, flag.place.node
        is_argument = start and source is start.source and start.node.start <= node.start < start.node.end
        if (
            is_argument
            and isinstance(node, s.Literal)
            and flag.value is False
            and truth(guard.cause) is False
        ):
            return (flag.place.span.replaced("True" if source.language == "python" else "true"),)
    return ()


def _patch(use: _Use, setter: Mark, device: Mark | None) -> tuple[Edit, ...]:
    def statements(frame: Frame, ordinal: str) -> list[str]:
        source = frame.scope.source
        if _is_wrapper(setter.call):
            node = setter.place.node
            is_plain = isinstance(node, s.Call) and all(
                isinstance(each, s.Literal) for each in node.arguments
            )
            end = ";" if source.language == "cpp" else ""
            return [setter.place.text + end] if is_plain and source is setter.place.source else []
        lines: list[str] = []
        if source.language == "cpp":
            has_namespace = re.search(rb"namespace\s+caffe\b|caffe::|caffe/", source.content)
            caffe = "caffe::Caffe" if has_namespace else "Caffe"
            set_device, set_mode = f"{caffe}::SetDevice({ordinal});", f"{caffe}::set_mode({caffe}::GPU);"
        else:
            caffe, lines = python_name(frame, "caffe")
            set_device, set_mode = f"{caffe}.set_device({ordinal})", f"{caffe}.set_mode_gpu()"
        if device is not None:
            lines.append(set_device)
        return lines if use.has_mode else [*lines, set_mode]

    return repeat_in_thread(use.frames, "caffe", setter, device, statements)
