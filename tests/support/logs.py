"""Diagnoses a log in this process, with no checks."""

import io

from gpudoctor.logs import catalog
from gpudoctor.logs.decide import decide
from gpudoctor.logs.rank import rank
from gpudoctor.logs.scan import scan


def diagnose(log):
    content = log.encode() if isinstance(log, str) else log
    return decide(rank(scan(io.BytesIO(content), catalog.load())), catalog.load(), None)


def causes(log):
    return [each.id for each in diagnose(log).findings]


def structure(log):
    return scan(io.BytesIO(log.encode(errors="replace")), catalog.load()).structure
