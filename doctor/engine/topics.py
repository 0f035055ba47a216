"""The report's line for each topic."""

from collections.abc import Iterator, Sequence

from gpudoctor.core.declare import Summary, TopicLine
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.fact import Readings
from gpudoctor.core.report import CheckResult, CheckStatus, Topic
from gpudoctor.core.settings import Settings
from gpudoctor.core.wording import plural
from gpudoctor.engine.collect import Missing, arguments, describe

_WORST_FIRST: tuple[CheckStatus, ...] = ("fail", "error", "warn")


def _is_of_interest(topic: str, settings: Settings) -> bool:
    """Whether the user would miss a topic: nobody needs telling that they gave no project."""
    if topic in settings.select:
        return True
    if topic in ("project", "inference"):
        return (settings.path if topic == "project" else settings.model) is not None
    return settings.purpose != "project"


def _topic(
    name: str, results: Sequence[CheckResult], summary: Summary | None, readings: Readings, settings: Settings
) -> Topic:
    """One whose summary has nothing to say was not really seen, and counts as skipped."""
    ran = [each for each in results if each.topic == name and each.status != "skip"]
    troubled = [each for each in ran if each.status in _WORST_FIRST]
    # A broken check's id would read as a finding.
    text = ", ".join([each.id for each in troubled if each.status != "error"][:3])
    text = text or f"{plural(len(troubled or ran), 'check')} {'broke' if troubled else 'passed'}"
    otherwise: CheckStatus = "pass"
    try:
        line = summary.function(**arguments(summary, readings, settings)) if summary else ""
        if isinstance(line, TopicLine):
            troubled += [each for each in results if each.id in line.faults and each.status in _WORST_FIRST]
            otherwise = "skip" if line.faults else "pass"
            line = line.text
        text = line or text
    except (Missing, Unavailable) as reason:
        text, otherwise = text if troubled else str(reason), "skip"
    except Exception as error:
        text = f"its summary broke: {describe(error)}"
    return Topic(
        name, min((each.status for each in troubled), key=_WORST_FIRST.index, default=otherwise), text
    )


def topics_of(
    results: Sequence[CheckResult], summaries: dict[str, Summary], readings: Readings, settings: Settings
) -> Iterator[Topic]:
    """Each topic that ran or was selected."""
    seen = dict.fromkeys(each.topic for each in results if each.status != "skip")
    for name in seen:
        topic = _topic(name, results, summaries.get(name), readings, settings)
        if topic.status != "skip" or _is_of_interest(name, settings):
            yield topic
    for name in settings.select:
        skipped = next((each for each in results if name in (each.id, each.topic)), None)
        if skipped and skipped.topic not in seen:
            seen[skipped.topic] = None
            yield Topic(skipped.topic, "skip", skipped.reason or "")
