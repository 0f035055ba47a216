"""The calls that start a thread or a process in Python."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from gpudoctor.project.flow.spawns import Pool, Spawns, call_from_args, call_with, call_with_unknowns
from gpudoctor.project.flow.state import PROCESS_WIDE, Kind, Thread
from gpudoctor.project.flow.values import (
    Class,
    Closure,
    Constant,
    External,
    Instance,
    Invocation,
    Sequence,
    Value,
    either,
    is_constant,
    items_of,
    of_type,
    path_of,
    truth,
)

if TYPE_CHECKING:
    from gpudoctor.project.flow.interpreter import Interpreter

START_METHOD = f"{PROCESS_WIDE}start method"

_MULTIPROCESSING = r"(?:torch\.)?multiprocess(?:ing)?(?:\.pool|\.context|\.get_context\(\))?"
_THREAD = re.compile(r"threading\.(?:Thread|Timer)|multiprocessing\.dummy\.Process|.*\bQThread")
_PROCESS = re.compile(rf"{_MULTIPROCESSING}\.Process")
_THREAD_POOL = re.compile(r".*\.ThreadPool(?:Executor)?|multiprocessing\.dummy\.Pool")
_PROCESS_POOL = re.compile(rf"{_MULTIPROCESSING}\.Pool|.*\.ProcessPoolExecutor")
_THREADING_SERVER = re.compile(r".*\.Threading(?:\w+Server|MixIn)")
_MAPS = {"map", "map_async", "imap", "imap_unordered", "starmap", "starmap_async"}
# For calls that take a function to run in a new thread: its position and keyword.
_CALLBACKS = {
    "thread.start_new_thread": (0, "function"),
    "_thread.start_new_thread": (0, "function"),
    "rospy.Subscriber": (2, "callback"),
    "rospy.Service": (2, "handler"),
    "rospy.Timer": (1, "callback"),
}
_ROUTE = re.compile(r"(flask|fastapi)\.\w+\(\)\.(?:route|get|post|put|patch|delete|api_route)\(\)")
_HANDLES_REQUEST = ("handle", "do_GET", "do_POST", "do_PUT")


class PythonSpawns(Spawns):
    def __init__(self, interpreter: "Interpreter") -> None:
        super().__init__(interpreter)
        self._pools: dict[Value | None, Pool] = {}
        self._targets: dict[Value | None, Invocation] = {}
        self._unstarted: dict[Value, tuple[Invocation, Thread]] = {}

    def called(self, call: Invocation, result: Value) -> Value | None:
        receiver = call.receiver
        if receiver in self._pools and call.name != "__init__":
            self._pool_method(self._pools[receiver], call)
        elif call.name == "start" and receiver and receiver in self._unstarted:
            made_by, made = self._unstarted.pop(receiver)
            by = call if isinstance(receiver, Instance) else made_by
            self._start(receiver, made_by, self.new(made.kind, by, many=made.many))
        elif call.name == "run" and receiver in self._targets:  # `super().run()`
            self.interpreter.calls.call(self._targets[receiver])
        elif call.name == "set_start_method":
            self.state.set_mark(START_METHOD, call, call.argument(0, "method"))
        else:
            self._construction(call, result)
            self._library(call)
        return super().called(call, result)

    def _process_kind(self, context: Value | None) -> Kind:
        """`fork` unless the context, or `set_start_method`, may say otherwise."""
        while isinstance(context, External) and not context.made_by:
            context = context.owner
        made_by = context.made_by if isinstance(context, External) else None
        method = made_by.argument(0, "method") if made_by else context
        if method is None or is_constant(method, None):
            chosen = self.state.thread.mark(START_METHOD)
            method = chosen.value if chosen else None
        return "fork" if method is None or is_constant(method, "fork") else "process"

    def _construction(self, call: Invocation, made: Value) -> None:
        path, context = call.path, call.receiver
        if call.name == "__init__":  # Of a subclass, as `super().__init__()` or `Thread.__init__(self)`.
            path, context = path.removesuffix(".__init__").removesuffix("()"), None
            if isinstance(call.receiver, Instance):
                made = call.receiver
            elif call.arguments:
                made, call = call.arguments[0], replace(call, arguments=call.arguments[1:])
        if _THREAD.fullmatch(path):
            self._unstarted[made] = (call, self.new("thread", call))
        elif _PROCESS.fullmatch(path):
            self._unstarted[made] = (call, self.new(self._process_kind(context), call))
        elif _THREAD_POOL.fullmatch(path):
            self._pool(made, "thread", call)
        elif _PROCESS_POOL.fullmatch(path):
            context = call.argument(1, "mp_context") if path.endswith("Executor") else context
            self._pool(made, self._process_kind(context), call)
        elif _THREADING_SERVER.fullmatch(path):
            for handler in of_type(Class, call.argument(1, "RequestHandlerClass")):
                for name in _HANDLES_REQUEST:
                    method = self.interpreter.names.member(Instance(handler), name)
                    self.submit(None, call_with_unknowns(method, call))

    def _pool(self, made: Value, kind: Kind, call: Invocation) -> None:
        # multiprocessing's Pool forks as it is made, and an executor when it is first given work.
        is_executor = "Executor" in call.path
        forked_with = dict(self.state.thread.marks) if kind == "fork" and not is_executor else None
        single = is_constant(call.argument(0, "max_workers", "processes"), 1)
        pool = self._pools[made] = Pool(kind, call, single, forked_with)
        position = 1 + is_executor
        if initializer := call.argument(position, "initializer"):
            arguments = call.argument(position + 1, "initargs")
            self.submit(pool, call_with(initializer, arguments, None, call), to_all=True)

    def _pool_method(self, pool: Pool, call: Invocation) -> None:
        function = call.argument(0, "func", "fn") or External()
        if call.name == "submit" and call.arguments:
            self.submit(pool, call_from_args(call, 0))
        elif call.name in ("apply", "apply_async"):
            self.submit(pool, call_with(function, call.argument(1, "args"), call.argument(2, "kwds"), call))
        elif call.name in _MAPS:
            iterables = call.arguments[1:] if "Executor" in pool.made_by.path else call.arguments[1:2]
            row = [either(items_of(each)) for each in iterables] or [External()]
            arguments = row[0] if call.name.startswith("star") else Sequence(row)
            self.submit(pool, call_with(function, arguments, None, call))

    def _library(self, call: Invocation) -> None:
        first = call.argument(0, "fn") or External()
        if call.path in _CALLBACKS and (callback := call.argument(*_CALLBACKS[call.path])):
            arguments = call.argument(1) if call.name == "start_new_thread" else External()
            self.run(self.new("thread", call), call_with(callback, arguments, None, call))
        elif call.name == "run_in_executor" and len(call.arguments) > 1:
            if first in self._pools or is_constant(first, None):
                self.submit(self._pools.get(first), call_from_args(call, 1))
        elif call.name in ("to_thread", "run_in_threadpool") and call.arguments:
            self.submit(None, call_from_args(call, 0))
        elif call.path in ("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes"):
            kind = self._process_kind(call.argument(5, "start_method") or Constant("spawn", call.place))
            arguments = Sequence([External(), *items_of(call.argument(1, "args"))], exact=False)
            self.run(self.new(kind, call), call_with(first, arguments, None, call))
        elif call.path.startswith("torch.utils.data.") and call.name == "DataLoader":
            self._data_loader(call)
        elif call.path in ("flask.Flask().run", "uvicorn.run", "waitress.serve"):
            self._serve(call)
        elif call.path == "joblib.Parallel()":
            self._joblib(call)

    def _start(self, made: Value, call: Invocation, thread: Thread) -> None:
        """Runs a Thread or Process object: its own `run`, or the target that it was given."""
        if target := call.argument(1, "target", "function"):
            position = 2 if "Timer" in call.path else 3
            arguments, keywords = call.argument(position, "args"), call.argument(position + 1, "kwargs")
            self._targets[made] = call_with(target, arguments, keywords, call)
        self.run(thread, call_with(self.interpreter.names.member(made, "run"), None, None, call))

    def start_remaining(self) -> None:
        while self._unstarted:
            made = next(iter(self._unstarted))
            made_by, thread = self._unstarted.pop(made)
            own = self.interpreter.names.member(made, "run")
            if not (isinstance(own, Closure) and own.function in self.interpreter.calls.entered):
                self._start(made, made_by, thread)

    def _data_loader(self, call: Invocation) -> None:
        workers = call.argument(5, "num_workers")
        if workers is None or truth(workers) is False:
            return
        thread = self.new(self._process_kind(call.argument(None, "multiprocessing_context")), call)
        datasets = of_type(Instance, call.argument(0, "dataset"))
        member = self.interpreter.names.member
        methods = [member(each, name) for each in datasets for name in ("__getitem__", "__iter__")]
        functions = (call.argument(None, "worker_init_fn"), *methods, call.argument(6, "collate_fn"))
        for work in filter(None, functions):
            self.run(thread, call_with_unknowns(work, call))

    def _serve(self, call: Invocation) -> None:
        """Flask and FastAPI answer each request in a thread. A server started under a test is left out."""
        threaded = call.argument(None, "threaded")
        if truth(threaded) is False or (threaded is None and call.place.conditions):
            return
        for closure in self.interpreter.python.defined[:]:
            is_route = any(_ROUTE.fullmatch(path_of(each)) for each in closure.decorators)
            if is_route and not closure.function.is_async:
                self.submit(None, call_with_unknowns(closure, call))

    def _joblib(self, call: Invocation) -> None:
        """`Parallel(prefer="threads")(delayed(f)(x) for ...)`. Its processes are never forked."""
        parallel = call.callee.made_by if isinstance(call.callee, External) else None
        backend = parallel.argument(None, "prefer", "backend") if parallel else None
        if not is_constant(backend, "threads", "threading"):
            return
        for task in items_of(call.argument(0)):
            given = task.made_by if isinstance(task, External) else None
            delayed = given.callee.made_by if given and isinstance(given.callee, External) else None
            if given and delayed and delayed.arguments:
                self.submit(None, replace(given, callee=delayed.arguments[0], place=call.place))
