"""Concludes causes from a log's structure and the tables, with no phrase and no machine."""

from gpudoctor.logs.reasoning import compiling, containers, exceptions, libraries, versions
from gpudoctor.logs.reasoning.conclusion import Conclusion
from gpudoctor.logs.structure import Structure


def conclusions(log: Structure) -> list[Conclusion]:
    readers = (libraries, exceptions, compiling, containers, versions)
    return [each for reader in readers for each in reader.conclusions(log)]
