"""The current CUDA device belongs to a thread, and every new thread starts on device 0."""

import re
from collections.abc import Iterable

from gpudoctor.facts.flow import UnsetInThread
from gpudoctor.project.flow.rule import Rule
from gpudoctor.project.flow.rules.cuda_calls import device_names, library_on_current_device
from gpudoctor.project.flow.state import Frame, Mark, State, Thread
from gpudoctor.project.flow.thread_patch import python_name, repeat_in_thread
from gpudoctor.project.flow.values import External, Invocation, Value, is_constant, options

_DEVICE = "current device"
_SELECTS = {"torch.cuda.set_device", "cupy.cuda.runtime.setDevice", "cudaSetDevice"}
_SCOPED = re.compile(
    r"(?:torch\.cuda\.(?:device|device_of|stream)|cupy\.cuda\.(?:device\.)?Device)\(\)\.(\w+)|.*\.device\.(\w+)"
)
# Other calls that may select a device, including helpers whose source is not available.
_MAY_SELECT = re.compile(
    r"(?:set|select|use|bind|init)_?(?:cuda_?|current_?)?(?:device|gpu)\w*|cuCtx(?:Set|Push)Current|cuCtxCreate|\w*(?:CUDA|Device|Stream)Guard",
    re.IGNORECASE,
)
_DEFAULT_DEVICES = {"cuda", "cuda:0"}


def _is_default(device: Value | None) -> bool:
    return all(
        is_constant(each, 0) or set(device_names(each) or "?") <= _DEFAULT_DEVICES for each in options(device)
    )


class CurrentDevice(Rule):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._outside_with: dict[Value | None, Value | None] = {}
        self._found: dict[Thread, UnsetInThread] = {}

    def called(self, call: Invocation, result: Value) -> None:
        state, thread = self.state, self.state.thread
        scoped = _SCOPED.fullmatch(call.path)
        method = (scoped[1] or scoped[2]) if scoped else None
        if call.path in _SELECTS:
            state.set_mark(_DEVICE, call, call.argument(0, "device"))
        elif method in ("use", "__enter__"):
            made_by = call.receiver.made_by if isinstance(call.receiver, External) else None
            self._outside_with[call.receiver] = thread.marks.get(_DEVICE)
            device = made_by.argument(0, "device") if made_by and made_by.name != "stream" else None
            state.set_mark(_DEVICE, call, device)
        elif method == "__exit__":
            state.write(thread.marks, _DEVICE, self._outside_with.pop(call.receiver, None))
        elif _MAY_SELECT.fullmatch(call.name):
            state.set_mark(_DEVICE, call)
        elif thread.kind == "thread" and _DEVICE not in thread.marks and thread not in self._found:
            self._check(call, thread)

    def _check(self, call: Invocation, thread: Thread) -> None:
        setter = thread.mark(_DEVICE, inherited=True)
        library = library_on_current_device(call) if setter and not _is_default(setter.value) else None
        if setter and library and thread.started_by:
            word = {"torch": "torch", "CuPy": "cupy"}.get(library, "cuda")
            frames = self.state.frames[thread.depth :]
            self._found[thread] = UnsetInThread(
                thread.started_by.place.span,
                library=library,
                missing="device",
                set_at=setter.place.span,
                use=call.place.span,
                edits=repeat_in_thread(frames, word, setter, setter, lambda f, n: _selecting(setter, f, n)),
            )

    def sites(self) -> Iterable[UnsetInThread]:
        return self._found.values()


def _selecting(setter: Mark, frame: Frame, device: str) -> list[str]:
    if frame.scope.source.language == "cpp":
        return [f"cudaSetDevice({device});"]
    is_cupy = setter.call.path.startswith("cupy.")
    name, imports = python_name(frame, "cupy" if is_cupy else "torch")
    select = f"{name}.cuda.Device({device}).use()" if is_cupy else f"{name}.cuda.set_device({device})"
    return [*imports, select]
