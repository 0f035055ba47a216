"""Finds the root cause of a broken NVIDIA GPU set-up.

The public API is `gpudoctor.api` and `gpudoctor.testing`. Every other module is private.
"""

from gpudoctor.core.version import __version__

__all__ = ["__version__"]
