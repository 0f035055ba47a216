"""Times a model at growing batch sizes in one session, until its throughput levels off."""

from __future__ import annotations

import statistics

from .trial import Emit, Record, blamed, ordinary, time_runs, with_runtime

_SECONDS = 0.1
_MIN_RUNS = 3


@with_runtime
def main(request: Record, emit: Emit) -> None:
    from .inputs import make_feed
    from .runner import Session

    with blamed(request):
        session = Session(request["model"], ordinary(request["config"]))
    rates: list[float] = []
    for batch, plan in request["plans"]:
        feed = make_feed(plan)
        for _ in range(2):
            session.run(None, feed)
        rates.append(batch * 1000 / statistics.median(time_runs(session, [feed], _SECONDS, _MIN_RUNS)))
        emit({"rate": {"batch": batch, "per_second": rates[-1]}})
        if len(rates) > 2 and max(rates[-2:]) < max(rates[:-2]) * (1 + request["least_growth"]):
            return
