"""The GPUs that a job asks for, against those that it sees."""

from collections.abc import Iterator

from gpudoctor.checks.devices.ranks import rank_findings
from gpudoctor.checks.project.ordinals import OUT_OF_RANGE, ordinal_findings
from gpudoctor.checks.project.sites import RUN
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding
from gpudoctor.facts.flow import Flow
from gpudoctor.facts.host import Environment
from gpudoctor.facts.project import Project
from gpudoctor.facts.target import Target


@check(OUT_OF_RANGE, topic="devices", scope=RUN)
def device_index_out_of_range(
    target: Target, environment: Environment | None, project: Project | None, flow: Flow | None
) -> Iterator[Finding]:
    """The job asks for a GPU that is not there.

    CUDA answers `invalid device ordinal`. Ids count from 0 among the GPUs that the job sees, so under
    CUDA_VISIBLE_DEVICES=2,3 they are 0 and 1. LOCAL_RANK is checked, and in a project: lists of ids,
    `cuda:N`, `device_id`, `--gpu`, CUDA_VISIBLE_DEVICES and launchers' process counts. Comments, and
    code that first tests the number of GPUs, are not reported.

    The fix keeps the ids that exist and moves the rest onto free ones. It changes what the program does,
    so `fix --apply` makes it only with `--unsafe`.
    """
    if environment:
        yield from rank_findings(environment, target)
    if project:
        yield from ordinal_findings(project, target, flow)
