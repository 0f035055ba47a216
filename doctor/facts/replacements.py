"""What to install in the place of a package that does not suit a machine."""

from typing import ClassVar

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Fix


class Replacements(Fact, frozen=True):
    """For each package that the job requires, the best first."""

    key: ClassVar[str] = "replacements"
    fixes: dict[str, tuple[Fix, ...]] = {}
