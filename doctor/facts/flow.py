"""The results of the control-flow analysis of a project's source."""

from typing import ClassVar, Literal

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Edit
from gpudoctor.core.units import Version
from gpudoctor.facts.project import Site, SomeSite, Span

Preload = Literal["preload_dlls", "torch", "ctypes"]
Subject = Literal["caffe", "onnxruntime", "visible devices", "device", "cuda", "dataset", "threads", "fork"]


def shared_folders(first: str, second: str) -> int:
    """The number of leading folders that two paths have in common."""
    pairs = list(zip(first.split("/")[:-1], second.split("/")[:-1], strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != other), len(pairs))


class Mention(Site, frozen=True):
    """A file with keywords that make it worth analysing."""

    subject: Subject


class CaffeBuild(Site, frozen=True):
    """A sign of which Caffe the project uses: its own copy's source, or a fork's name."""

    process_wide: bool
    is_source: bool


class Patched(Site, frozen=True, kw_only=True):
    edits: tuple[Edit, ...] = ()


class UnsetInThread(Patched, frozen=True, kw_only=True):
    """`at` starts a thread that reaches `use` without the setting that `set_at` made in another thread."""

    library: str
    missing: Literal["mode", "device"]
    set_at: Span
    use: Span | None
    guard: Span | None = None
    """The test that keeps the thread from setting it."""
    in_main: bool = False
    """True when it is the main thread that lacks it, and `at` is the use."""


class ForkAfterCuda(Patched, frozen=True, kw_only=True):
    started: Span
    use: Span
    explicit: bool
    """False if the fork is only due to Python's default start method."""
    conditional: bool


class LateVisibleDevices(Patched, frozen=True, kw_only=True):
    started: Span


class SharedGraphSession(Site, frozen=True):
    """`at` runs a session in several threads at once."""

    option: Span
    thread: Span


class CudaSession(Patched, frozen=True):
    """An ONNX Runtime session on the GPU with nothing before it that loads pip's CUDA libraries.

    The edits call `preload_dlls()` first.
    """


class PreloadedSession(Site, frozen=True):
    """An ONNX Runtime session on the GPU, and what before it loads pip's CUDA libraries."""

    by: tuple[Preload, ...]


class ProviderListFault(Patched, frozen=True):
    problem: str


class Option(Struct, frozen=True):
    """One provider option. `text` is what the provider is handed, if that is known."""

    name: str
    text: str | None
    key: Span
    value: Span
    editable: bool = False
    """True where the value is written in the entry itself, so that nothing else depends on it."""
    version_tested: bool = False


class ModelFile(Struct, frozen=True):
    path: str
    weight_bytes: int
    control_flow: tuple[str, ...]


class ProviderOptions(Site, frozen=True, kw_only=True):
    """Options that reach the CUDA provider together."""

    options: tuple[Option, ...]
    complete: bool = True
    """False where more options may be added from somewhere that was not read."""
    mixed: bool = False
    """True for a config's mapping that may hold the program's own settings too."""
    model: ModelFile | None = None

    def get(self, name: str) -> Option | None:
        return next((option for option in self.options if option.name == name), None)


class ConfiguredOptions(Site, frozen=True):
    """Options in a JSON or YAML file, and the path of the model that it names, if it names one."""

    options: ProviderOptions
    model: str


class Pin(Site, frozen=True):
    """A requirement that limits onnxruntime-gpu to `newest` or older, as (major, minor)."""

    newest: Version
    covers: str
    """The folder whose programs it is for, with its last slash; empty for the whole project."""


class Flow(Fact, frozen=True):
    key: ClassVar[str] = "flow"
    sites: tuple[Site, ...] = ()
    unfinished: tuple[str, ...] = ()
    """Files whose analysis stopped early because the work budget ran out."""

    def all(self, kind: type[SomeSite]) -> list[SomeSite]:
        return [site for site in self.sites if isinstance(site, kind)]
