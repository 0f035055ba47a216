"""Makes one finding, and one fix where that can be done, of several faults in one package."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpudoctor.core.findings import Evidence, Finding, Fix
from gpudoctor.core.wording import lower_first, some_of

_MOST_SHOWN = 4


def _together(fixes: Sequence[Fix]) -> Fix:
    return Fix(
        some_of([fixes[0].summary, *(lower_first(each.summary) for each in fixes[1:])], _MOST_SHOWN),
        "safe" if all(each.grade == "safe" for each in fixes) else "unsafe",
        env=(*dict.fromkeys(change for each in fixes for change in each.env),),
        commands=(*dict.fromkeys(command for each in fixes for command in each.commands),),
    )


def combined(first: Finding, rest: Sequence[Finding]) -> Finding:
    """Faults of one kind, such as missing modules, are fixed together.

    The fix for another kind waits, because the first may replace the package.
    """
    also = [Evidence("also", each.summary) for each in rest[:_MOST_SHOWN] if each.summary != first.summary]
    alike = dict.fromkeys(
        fix
        for each in (first, *rest)
        if each.id == first.id
        for fix in each.fixes[:1]
        if fix.grade != "manual"
    )
    fixes, covered = list(first.fixes), set(first.fixes)
    if len(alike) > 1 and fixes and fixes[0] in alike:
        fixes[0] = _together(list(alike))
        covered |= alike.keys()
    later = dict.fromkeys(fix for each in rest[:_MOST_SHOWN] for fix in each.fixes[:1] if fix not in covered)
    fixes += (replace(fix, summary=f"If a fault remains, {lower_first(fix.summary)}") for fix in later)
    return replace(first, evidence=(*first.evidence, *also), fixes=(*fixes,))
