"""Where a project's scripts would get Caffe's Python module from."""

from typing import ClassVar

from gpudoctor.core.fact import Fact


class Pycaffe(Fact, frozen=True, kw_only=True):
    """Present with a project that imports `caffe`."""

    key: ClassVar[str] = "pycaffe"
    importable: bool
    folder: str | None
    """The `python` folder of a checkout: the one that is imported, else one in or beside the project."""
    binding_is_missing: bool
    search_path: tuple[str, ...]
    searches_current_folder: bool
