"""How a session is opened and fed: the JSON file that `tune` writes, and `--config` reads."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from gpudoctor.core.errors import InputError
from gpudoctor.core.stored import Format
from gpudoctor.core.units import MIB

FORMAT = Format("onnxruntime-config", 64 * MIB)


class Buffer(Struct, frozen=True):
    dtype: str
    shape: tuple[Annotated[int, Meta(ge=0)], ...]


class Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are ONNX Runtime's own."""

    schema: int = FORMAT.schema
    kind: str = FORMAT.kind
    provider_options: dict[str, str | int | bool] = {}
    intra_op_num_threads: Annotated[int, Meta(ge=0, le=1024)] = 0
    io: Literal["run", "binding", "pinned"] = "run"
    copy_threads: Annotated[int, Meta(ge=1, le=64)] = 1
    """Threads that fill and empty the page-locked buffers of `pinned`."""
    preload_dlls: bool = False
    inputs: dict[str, Buffer] = {}
    """The shapes that were tuned for."""
    outputs: dict[str, Buffer] = {}

    def with_options(self, options: Iterable[tuple[str, object]]) -> "Config":
        """Adds provider options. All become text, as ONNX Runtime makes them."""
        merged = {**self.provider_options, **dict(options)}
        return replace(self, provider_options={name: str(value) for name, value in merged.items()})


def parse_option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals and text.isprintable()):
        raise InputError(f"{text!r} is not a provider option; write it like prefer_nhwc=1")
    return name.strip(), value.strip()


def load_config(path: Path) -> Config:
    return FORMAT.load(path, Config).with_options(())
