"""What `bench MODEL`, `tune` and `batch` print as JSON."""

from typing import Literal

from msgspec import Struct

from gpudoctor.core.findings import Finding
from gpudoctor.core.version import __version__
from gpudoctor.facts.inference import ModelRun, Trial
from gpudoctor.models.baseline import FORMAT
from gpudoctor.models.batch import Budget, Rate
from gpudoctor.models.config import Config
from gpudoctor.models.tune import Tuning


class _Report(Struct, frozen=True, kw_only=True, tag_field="kind"):
    schema: int = 1
    version: str = __version__
    exit_code: int
    findings: tuple[Finding, ...] = ()


class ModelReport(_Report, frozen=True, kw_only=True, tag="model-bench"):
    """Also the file that `--save` writes."""

    schema: int = FORMAT.schema
    run: ModelRun
    config: Config
    baseline_ms: float | None = None


class TuneReport(_Report, frozen=True, kw_only=True, tag="tune"):
    run: ModelRun
    """The run with the defaults."""
    tuning: Tuning | None = None
    seconds: float = 0.0
    config_file: str | None = None
    module_file: str | None = None


class BatchReport(_Report, frozen=True, kw_only=True, tag="batch"):
    batch: int | None = None
    """The largest that fitted within the margin."""
    peak_bytes: int | None = None
    limited_by: Literal["memory", "failure", "maximum", "trials"] | None = None
    budget: Budget | None = None
    trials: tuple[Trial, ...] = ()
    throughput_batch: int | None = None
    """The batch past which throughput stops growing."""
    throughput: tuple[Rate, ...] = ()
