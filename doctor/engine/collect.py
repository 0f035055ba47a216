"""Runs the probes that some facts need, side by side, within the deadline."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpudoctor.core.declare import Declared, Probe
from gpudoctor.core.errors import InputError, NotRecorded, Unavailable
from gpudoctor.core.fact import Fact, Reading, Readings
from gpudoctor.core.settings import Settings
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.system import interrupts
from gpudoctor.system.children import Deadline
from gpudoctor.system.threads import Task, wait_for


class Missing(Exception):
    """A required fact has no value."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading.reason)
        self.reading = reading


def arguments(declared: Declared[object], readings: Readings, *given: object) -> dict[str, Any]:
    """The values for a declared function's parameters: facts, and the `given` objects by type."""
    by_type = {type(value): value for value in given}
    values = {}
    for parameter, kind, optional in declared.needs:
        if not issubclass(kind, Fact):
            values[parameter] = by_type[kind]
            continue
        reading = readings.get(kind.key) or Reading("absent", reason=f"{kind.key} was not read")
        if reading.value is None and not optional:
            raise Missing(reading)
        values[parameter] = reading.value if reading.with_gaps is None else reading.with_gaps
    return values


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class Collection:
    """One run's readings. With `stored`, the machine's facts come from there."""

    def __init__(self, settings: Settings, stored: Readings | None) -> None:
        self.settings, self.stored = settings, stored
        self.probes: dict[str, Probe] = {}
        self.readings: Readings = {}
        self.started: dict[str, threading.Event] = {}
        self.bad_input: list[InputError] = []
        self.read_ahead: dict[str, Callable[[str], Reading | None]] = {}
        self.is_over = False
        # Children stop first, so that their probes can still say what hung, and the report still
        # comes in time.
        margin = min(1.0, settings.timeout / 4)
        self.child_deadline = Deadline.after(settings.timeout - margin)
        self.deadline = Deadline.after(settings.timeout - margin / 2)

    def read(self, facts: Iterable[type[Fact]], probes: dict[str, Probe]) -> Readings:
        """Reads `facts` and what they rest on, and waits for whatever was started earlier."""
        self.probes = probes
        try:
            for fact in facts:
                self.start(fact.key)
            for key in self.started:
                self.wait(key)
        except KeyboardInterrupt:
            interrupts.interrupt()
            raise
        if self.bad_input:
            raise self.bad_input[0]
        return dict(self.readings)

    @contextmanager
    def reading_ahead(self, probes: list[Probe]) -> Iterator[None]:
        """Has another process run these probes, in order. What it does not deliver is read here."""
        from gpudoctor.system.forks import forked

        def work() -> Iterator[tuple[str, Reading]]:
            with ExitStack() as stack:
                for probe in probes:
                    reading = self.readings[probe.fact.key] = self.call(probe)
                    if self.bad_input:
                        return
                    yield probe.fact.key, reading
                    if isinstance(reading.value, PythonEnvironment):
                        from gpudoctor.packages.distributions import ahead

                        stack.enter_context(ahead.reading(reading.value, self.deadline))

        with forked(work, self.deadline) as answers:
            self.read_ahead = {probe.fact.key: answers.get for probe in probes} if answers else {}
            try:
                yield
            finally:
                self.is_over = True

    def start(self, key: str) -> None:
        if key in self.started:
            return
        done = self.started[key] = threading.Event()
        probe = self.probes.get(key)
        if probe is None:
            self.readings[key] = Reading("failed", reason=f"no probe reads {key}")
            done.set()
        elif probe.is_stored and (reading := self.without_probing(probe)):
            self.readings[key] = reading
            done.set()
        else:
            for fact in probe.facts:
                self.start(fact.key)
            if self.stored is not None and self.settings.path is None and self.settings.model is None:
                self.run(key, probe)  # There is nothing to wait for, and a thread would cost more.
            else:
                Task(lambda: self.run(key, probe))

    def without_probing(self, probe: Probe) -> Reading | None:
        key = probe.fact.key
        if self.stored is not None and not (probe.reads == "python" and self.settings.python_is_local):
            return self.stored.get(key) or Reading("unrecorded", reason=f"the snapshot has no {key} fact")
        if self.settings.purpose == "project":
            return Reading("absent", reason="--for project reads the project's files alone")
        if sys.platform not in ("linux", "win32"):
            return Reading("absent", reason="the machine is probed on Linux and Windows only")
        if probe.os not in (None, sys.platform):
            return Reading("absent", reason="this is about Linux alone")
        return None

    def run(self, key: str, probe: Probe) -> None:
        for fact in probe.facts:
            self.wait(fact.key)
        ahead = self.read_ahead[key](key) if key in self.read_ahead else None
        if self.is_over:  # We stopped the other process, and a child that started now would outlive us.
            return
        self.readings.setdefault(key, ahead or self.call(probe))
        self.started[key].set()

    def call(self, probe: Probe) -> Reading:
        try:
            value = probe.function(**arguments(probe, self.readings, self.settings, self.child_deadline))
            if not isinstance(value, probe.fact):
                raise TypeError(f"it returned {type(value).__name__}, not {probe.fact.__name__}")
            return Reading("ok", value, probe.source)
        except Missing as missing:
            return missing.reading
        except Unavailable as why:
            return Reading(
                "unrecorded" if isinstance(why, NotRecorded) else "absent", None, probe.source, str(why)
            )
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            if isinstance(error, InputError):
                self.bad_input.append(error)
            reason = f"the {probe.fact.key} probe broke: {describe(error)}"
            return Reading("failed", None, probe.source, reason)

    def wait(self, key: str) -> None:
        """Waits for a probe. Reading a project takes as long as it takes; the machine can hang."""
        probe = self.probes.get(key)
        bounded = probe is None or probe.is_stored
        if not wait_for(self.started[key], self.deadline.remaining if bounded else None):
            reason = f"the {key} probe did not finish within {self.settings.timeout:g} s"
            self.readings.setdefault(key, Reading("timeout", reason=reason))
