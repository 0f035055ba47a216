"""Runs the install advice for every framework through uv, for many Pythons, CPUs, GPUs and drivers.

    python benchmarks/install_advice.py [FRAMEWORK ...]

A command is right if it resolves, and `plan` finds nothing to change in the result. "No build exists"
is right if `plan` finds none either. uv's own choice is what it resolves from the framework's documented
requirement, with CUDA 13 from driver 580 on. It needs the network.
"""

import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.releases import machine_of
from gpudoctor.core.settings import FRAMEWORKS
from gpudoctor.data import cuda, package_records
from gpudoctor.facts.frameworks import Frameworks
from gpudoctor.facts.host import Host
from gpudoctor.facts.job import Job
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target
from gpudoctor.planning.indexes import Indexes
from gpudoctor.planning.installed import Installed
from gpudoctor.planning.ranges import Network, NetworkError
from gpudoctor.planning.reading import Reader
from gpudoctor.planning.request import Request, for_gpu
from gpudoctor.planning.resolver import Resolver, UnknownName, Unsatisfiable
from gpudoctor.planning.search import NoSolution, Search, State
from gpudoctor.system.children import Deadline

PAIRS = [
    (61, 535),
    (61, 580),
    (70, 535),
    (70, 580),
    (75, 470),
    (86, 550),
    (90, 535),
    (90, 580),
    (100, 580),
    (120, 570),
]
PYTHONS = range(9, 15)
CPUS = ("x86_64", "aarch64")
RECORDS = package_records.load()
DEADLINE = Deadline.after(7200)


class RememberingResolver(Resolver):
    """A resolution does not depend on the GPU or the driver."""

    answers = {}

    def resolve(self, question):
        key = (
            question.requirements,
            question.constraints,
            question.from_wheels,
            question.machine.python,
            question.machine.cpu,
            self.indexes,
        )
        if key not in self.answers:
            try:
                self.answers[key] = super().resolve(question)
            except (Unsatisfiable, UnknownName, NetworkError) as error:
                self.answers[key] = error
        if isinstance(self.answers[key], Exception):
            raise self.answers[key]
        return self.answers[key]


def job_for(sm, driver, minor, cpu):
    return Job(
        python=PythonEnvironment(executable="python", version=(3, minor), installer="uv"),
        frameworks=Frameworks(),
        target=Target(archs=(sm,), driver=(driver,), driver_cuda=cuda.cuda_of_driver((driver,))),
        host=Host(machine=cpu, glibc=(2, 35)),
    )


class Judge:
    def __init__(self, folder):
        self.folder, self.reader = folder, Reader(Network(DEADLINE), RECORDS, lambda _: None)

    def solve(self, job, requirements, parts=(), index=""):
        """What `plan` must add to these, or None if it finds no solution."""
        resolver = RememberingResolver(self.folder, Indexes(default=index), {}, {}, DEADLINE)
        request = Request(machine=machine_of(job), requirements=tuple(requirements))
        state = State(request=request, parts=parts, torch_tag=index.rpartition("/")[2])
        try:
            solution = Search(resolver, self.reader, Installed(), (), lambda _: None).solve(state)
        except (NoSolution, UnknownName):
            return None
        return [each.requirement for each in solution.state.constraints] + list(solution.breaks)

    def advice(self, job, name):
        fix = suitable(job, name)[0]
        if fix.summary.startswith("No published build"):
            ways = for_gpu([name], RECORDS, cuda.MAJORS)
            exists = any(self.solve(job, *each) is not None for each in ways)
            return "WRONG: a build exists" if exists else "no build exists"
        words = list(fix.commands[-1].argv[5:])
        index = words[-1] if "--index-url" in words else ""
        try:
            added = self.solve(job, words[:-2] if index else words, index=index)
        except NetworkError:
            if not index:
                raise
            return "index not reached"
        return "works" if added == [] else f"WRONG: {' '.join(words)} needs {added}"

    def own_choice(self, job, name):
        way = for_gpu([name], RECORDS, [13 if job.target.driver >= (580,) else 12])[0]
        return "works" if self.solve(job, *way) == [] else "does not"


def main():
    total, theirs = Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        judge = Judge(Path(folder))
        for name in sys.argv[1:] or FRAMEWORKS:
            counts, own = Counter(), Counter()
            for (sm, driver), minor, cpu in itertools.product(PAIRS, PYTHONS, CPUS):
                job = job_for(sm, driver, minor, cpu)
                outcome = judge.advice(job, name)
                counts[outcome.partition(":")[0]] += 1
                own[judge.own_choice(job, name)] += 1
                if outcome.startswith("WRONG"):
                    print(
                        f"  {name}, sm_{sm}, driver {driver}, Python 3.{minor}, {cpu}: {outcome}", flush=True
                    )
            print(f"{name}: advice {dict(counts)}; uv's own choice {dict(own)}", flush=True)
            total, theirs = total + counts, theirs + own
    print(f"all: advice {dict(total)}; uv's own choice {dict(theirs)}")
    return 1 if total["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
