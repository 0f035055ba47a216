"""Follows one file as a program, and then the functions in it that nothing called."""

import re
from collections import Counter

from gpudoctor.facts.flow import CaffeBuild
from gpudoctor.facts.project import Site
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.files import BudgetExceeded, Files
from gpudoctor.project.flow.interpreter import Interpreter
from gpudoctor.project.flow.roots import Root
from gpudoctor.project.flow.rules.caffe import CaffeMode
from gpudoctor.project.flow.rules.devices import CurrentDevice
from gpudoctor.project.flow.rules.sessions import Sessions
from gpudoctor.project.flow.rules.startup import CudaStart
from gpudoctor.project.flow.state import Frame, Slots, Thread
from gpudoctor.project.flow.values import Class, Closure, Instance, Invocation, Mapping, Scope, Value

_MAIN = ("main", "_tmain", "wmain", "WinMain")
_WORD = re.compile(rb"\w+")


class Program:
    def __init__(self, files: Files, root: Root, caffe_builds: list[CaffeBuild]) -> None:
        self.source, self._entry_words = files.source(root.path), root.entry_words
        self.interpreter = interpreter = Interpreter(files, self.source.language, root.relevant)
        self.state = interpreter.state
        self.rules = interpreter.rules = [
            CaffeMode(self.state, caffe_builds),
            CurrentDevice(self.state),
            CudaStart(self.state, files),
            Sessions(self.state, files),
        ]
        self._objects: dict[Class, tuple[Instance, Slots]] = {}

    def follow(self) -> tuple[list[Site], bool]:
        finished = True
        try:
            self.state.frames.append(Frame(Scope(self.source)))
            self._call_remaining(self._start())
        except (BudgetExceeded, RecursionError):
            finished = False
        return [site for rule in self.rules for site in rule.sites()], finished

    def _start(self) -> list[Closure]:
        """Runs the program. Returns its functions, in a list that grows as more are defined."""
        interpreter = self.interpreter
        if self.source.language == "python":
            module = interpreter.python.module(self.source.path.removesuffix(".py").removesuffix("/__init__"))
            interpreter.python.execute(module, self.source, "__main__")
            interpreter.spawns.start_remaining()
            return interpreter.python.defined
        nodes = [node for node in interpreter.files.statements(self.source) if isinstance(node, s.Function)]
        functions = [interpreter.cpp.closure(self.source, node) for node in nodes]
        mains = [each for each in functions if each.function.name in _MAIN]
        self.state.main.kind = "main" if mains else "caller"
        for main in mains[:1]:
            self._call(main, main)
        return functions

    def _call_remaining(self, functions: list[Closure]) -> None:
        """Calls the uncalled functions. Unreferenced ones go first: they may call others with real values."""
        uses = Counter(_WORD.findall(self.source.content))
        done = 0
        while batch := functions[done:]:
            done += len(batch)
            ours = [each for each in batch if each.scope.source is self.source]
            ours.sort(key=lambda each: uses[each.function.name.encode(errors="replace")] > 1)
            for closure in ours:
                function, content = closure.function, self.source.content
                over_budget = self.interpreter.files.over_budget
                may_begin = not over_budget or self._entry_words.search(content, function.start, function.end)
                if may_begin and function not in self.interpreter.calls.entered:
                    self._call_from_outside(closure)

    def _call_from_outside(self, closure: Closure) -> None:
        callee: Value = closure
        marks, owner = self.state.main.marks, closure.owner
        if owner:
            if made_before := self.interpreter.calls.instances.get(owner):
                self._objects.setdefault(owner, (made_before, marks))
            if owner not in self._objects:
                with self.state.inside(Thread("caller", dict(marks))):
                    made = self._call(owner, closure)
                    instance = made if isinstance(made, Instance) else Instance(owner)
                    self._objects[owner] = (instance, self.state.thread.marks)
            instance, marks = self._objects[owner]
            callee = self.interpreter.names.member(instance, closure.function.name)
        with self.state.inside(Thread("caller", dict(marks))):
            self.interpreter.spawns.start_remaining()
            if closure.function not in self.interpreter.calls.entered:
                self._call(callee, closure)
            self.interpreter.spawns.start_remaining()

    def _call(self, callee: Value, at: Closure) -> Value:
        place = self.interpreter.place(at.function)
        return self.interpreter.calls.call(Invocation(callee, [], Mapping([]), place, complete=False))
