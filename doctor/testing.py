"""A helper for testing checks, ours and plugins' alike. Part of the public API."""

from gpudoctor.core.declare import Check
from gpudoctor.core.fact import Fact, Reading
from gpudoctor.core.findings import Finding
from gpudoctor.core.settings import Settings
from gpudoctor.engine.collect import Missing
from gpudoctor.engine.judge import findings_of

__all__ = ["run_check"]


def run_check(check: Check, *facts: Fact, settings: Settings | None = None) -> list[Finding]:
    """Runs one check on the given facts, probing nothing, and returns what it finds.

    Whatever the check raises comes through, `Unavailable` included.
    """
    readings = {fact.key: Reading("ok", fact) for fact in facts}
    try:
        return findings_of(check, readings, settings or Settings())
    except Missing as missing:
        raise TypeError(f"{check.id} needs a fact that was not given: {missing}") from None
