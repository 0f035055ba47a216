"""Lookups in driver_packages.toml: a host's family of distributions, and its packages of the driver."""

from typing import NamedTuple

import msgspec

from gpudoctor.core.units import parse_version
from gpudoctor.data import table
from gpudoctor.data.gpu_generations import Needs
from gpudoctor.facts.host import Host


class Distribution(NamedTuple):
    """`family` is empty, and `release` is 0, where they are not known."""

    family: str = ""
    release: int = 0


class Offer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One way to install a driver. The table explains the fields."""

    branch: int
    modules: tuple[str, ...]
    newest: bool = False
    releases: tuple[int, ...] = (0,)
    kernel_package: str = ""
    source: str = ""
    before: tuple[str, ...] = ()
    packages: str = ""
    after: tuple[str, ...] = ()
    caveat: str = ""
    by_hand: bool = False

    def is_in(self, release: int) -> bool:
        return self.releases[0] <= release and all(release <= last for last in self.releases[1:])

    def serves(self, needs: Needs) -> bool:
        if (needs.module or "either") not in self.modules:
            return False
        if self.newest:
            return needs.last is None
        is_listed = self.branch >= needs.listed_from and not needs.is_newer_than_table
        return is_listed and not needs.refuses(self.branch, None)


def distribution(host: Host) -> Distribution:
    data, base = table("driver_packages"), host.base
    for family, known in data["families"].items():
        if host.package_manager == known["manager"] and {host.distro, *base.ids} & set(known["ids"]):
            # RHEL's rebuilds keep its numbers; other derivatives have their own.
            keeps_numbers = host.distro in known["ids"] or family == "rhel"
            own = parse_version(host.distro_version) if keeps_numbers else ()
            return Distribution(family, own[0] if own else data["codenames"].get(base.codename, 0))
    return Distribution()


def offer_for(host: Host, needs: Needs, kernel_package: str) -> Offer | None:
    system = distribution(host)
    for offer in msgspec.convert(table("driver_packages").get(system.family, []), list[Offer]):
        # NVIDIA's repository has later packages of the same names as Debian's, and apt would take those.
        is_hidden = offer.source == "non-free" and "cuda" in host.base.repositories
        is_here = offer.is_in(system.release) and offer.kernel_package in ("", kernel_package)
        if is_here and not is_hidden and offer.serves(needs):
            return offer
    return None


def source_name(offer: Offer) -> str:
    name: str = table("driver_packages")["sources"].get(offer.source, "")
    return name
