"""The rules about one framework or GPU package, by the id of the check that reports them."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gpudoctor.checks.severity import status_of
from gpudoctor.core.findings import Finding
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Problem

Rule = Callable[[Job, Framework], Iterable[Finding]]
Wording = Callable[[Job, Package, Problem], Finding | None]

RULES: dict[str, list[Rule]] = {}
"""By id, so that a failed trial can look for the finding that predicted it."""
_TOPICS: dict[str, str] = {}
# Of a package's faults, the one that its import would meet first gives the finding. `libraries` is a topic.
# A build for another torch comes before the libraries that it lacks, since installing them cures nothing.
_ORDER = (
    "package-damaged", "cpu-only-build", "driver-too-old", "no-binary-for-cuda", "executable-stack-refused",
    "cxx-abi-mismatch", "cuda-major-mismatch", "cuda-runtime-not-installed", "libraries",
    "numpy-abi-mismatch", "package-dependency-missing", "package-version-conflict", "gpu-lacks-feature",
    "frameworks", "packages",
)  # fmt: skip


def _register(id: str, topic: str, rule: Rule) -> None:
    RULES.setdefault(id, []).append(rule)
    _TOPICS[id] = topic


def framework_rule(id: str, *, topic: str) -> Callable[[Rule], Rule]:
    """Adds to the check `id` a rule about each framework, and each package that is no part of one."""

    def declare(rule: Rule) -> Rule:
        def asked(job: Job, each: Framework) -> Iterable[Finding]:
            return () if isinstance(each, Package) and each.part_of else rule(job, each)

        _register(id, topic, asked)
        return rule

    return declare


def problem_rule(id: str, *kinds: str, topic: str = "packages") -> Callable[[Wording], Wording]:
    """Has the check `id` report the problems of these kinds. The function words one as a failure."""

    def declare(word: Wording) -> Wording:
        def rule(job: Job, package: Framework) -> Iterator[Finding]:
            if isinstance(package, Package):
                for each in package.problems:
                    if (
                        each.kind in kinds
                        and (status := status_of(job, package, each))
                        and (found := word(job, package, each))
                    ):
                        yield replace(found, status=status)

        _register(id, topic, rule)
        return word

    return declare


def found_by(job: Job, framework: Framework, id: str) -> list[Finding]:
    return [replace(each, id=id) for rule in RULES[id] for each in rule(job, framework)]


def predicted_by(job: Job, framework: Framework, ids: Iterable[str]) -> str | None:
    """The first of these checks that finds a failure in this framework."""
    return next((id for id in ids for each in found_by(job, framework, id) if each.status == "fail"), None)


def ids_in_run(job: Job) -> list[str]:
    """A finding must not give way to one that the user will not be shown."""

    def place(id: str) -> int:
        return next((_ORDER.index(each) for each in (id, _TOPICS[id]) if each in _ORDER), len(_ORDER))

    selected = (id for id in RULES if not job.select or {id, _TOPICS[id]} & {*job.select})
    return sorted((id for id in selected if not {id, _TOPICS[id]} & {*job.ignore}), key=place)
