"""Snapshots: a machine's facts as JSON, to be judged anywhere and by any later release."""

import datetime
import json
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.core.errors import InputError
from gpudoctor.core.fact import Fact, Reading, Readings, value_of
from gpudoctor.core.files import read_limited
from gpudoctor.core.settings import Settings
from gpudoctor.core.stored import Format
from gpudoctor.core.version import __version__
from gpudoctor.engine import migrations, registry, unrecorded
from gpudoctor.engine.collect import Collection
from gpudoctor.engine.redact import Identity, redact
from gpudoctor.facts.driver import CudaProof
from gpudoctor.facts.host import Host

FORMAT = Format("snapshot", 32 << 20)
# Without one of these, a machine with no GPU would pass with every check skipped.
_ESSENTIAL = ("host", "environment", "kernel", "driver-libraries", "cuda")
_DRIVER = (*_ESSENTIAL, "nvml", "limits", "kernel-log")


class Snapshot(Struct, frozen=True):
    """`version` is that of the gpudoctor that took it, and `taken` the UTC time in ISO 8601."""

    version: str
    taken: str
    readings: Readings


class StoredReading(Struct, omit_defaults=True):
    """`state` is `ok`, `absent`, `failed` or `timeout`."""

    state: str
    source: str = ""
    reason: str = ""
    value: Any = None


class StoredSnapshot(Struct):
    schema: int
    kind: Literal["snapshot"]
    version: str
    taken: str
    facts: dict[str, Any]


def take_snapshot(settings: Settings) -> Snapshot:
    """Reads every fact about this machine."""
    probes = registry.load().probes
    facts = [probe.fact for probe in probes.values() if probe.is_stored]
    readings = Collection(registry.load().completed(settings), None).read(facts, probes)
    taken = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Snapshot(__version__, taken, {fact.key: readings[fact.key] for fact in facts})


def _stored(key: str, reading: Reading) -> StoredReading:
    """A plugin's fact that JSON cannot hold costs only itself."""
    try:
        value = msgspec.to_builtins(reading.value, str_keys=True)
        msgspec.convert(value, type(reading.value), str_keys=True)
    except (TypeError, msgspec.ValidationError) as error:
        return StoredReading("failed", reading.source, f"the {key} fact cannot be stored: {error}")
    return StoredReading(reading.state, reading.source, reading.reason, value)


def encode_snapshot(snapshot: Snapshot) -> str:
    """The snapshot's JSON, with whatever identifies this machine or its user taken out."""
    facts = {key: _stored(key, reading) for key, reading in sorted(snapshot.readings.items())}
    document = msgspec.to_builtins(
        StoredSnapshot(FORMAT.schema, "snapshot", snapshot.version, snapshot.taken, facts)
    )
    document["facts"] = redact(document["facts"], Identity.here())
    return json.dumps(document, indent=1) + "\n"


def load_snapshot(path: Path) -> Snapshot:
    return decode_snapshot(read_limited(path, FORMAT.size_limit), str(path))


def decode_snapshot(content: bytes, name: str) -> Snapshot:
    """Facts that no installed probe knows, such as an absent plugin's, are ignored."""
    stored = FORMAT.decode(content, name, StoredSnapshot)
    migrations.fill_in(stored.facts)
    probes = registry.load().probes
    readings = {
        key: _reading(entry, probes[key].fact, name) for key, entry in stored.facts.items() if key in probes
    }
    host = value_of(Host, readings)
    for key in _ESSENTIAL:
        # Only a system that is not probed has none of them.
        lost = key not in readings or (readings[key].state == "absent") != (
            readings["host"].state == "absent"
        )
        if lost and (host is None or host.os == "linux"):
            raise InputError(f"{name} is damaged at $.facts: it lacks {key}")
    proof = value_of(CudaProof, readings)
    if proof and (proof.failure or any(device.failure for device in proof.devices)):
        # CUDA is known to fail there. Its likeliest cause serves better than a skip, which would pass.
        readings |= {key: replace(readings[key], with_gaps=None) for key in _DRIVER if key in readings}
    return Snapshot(stored.version, stored.taken, readings)


def _reading(entry: object, fact: type[Fact], name: str) -> Reading:
    """A value that only a later release knows costs this one fact."""
    where = f"$.facts.{fact.key}"
    try:
        stored = msgspec.convert(entry, StoredReading)
        reading = msgspec.convert(
            {"state": stored.state, "source": stored.source, "reason": stored.reason}, Reading
        )
        if reading.state != "ok":
            return reading
        where += ".value"
        value = msgspec.convert(stored.value, fact, str_keys=True)
        return replace(reading, value=value, with_gaps=unrecorded.marked(value, stored.value, fact.key))
    except (ValueError, msgspec.ValidationError) as error:
        problem, _, inner = str(error).partition(" - at `$")
        where += inner.rstrip("`")
        if (unknown := problem.removeprefix("Invalid enum value ")) != problem:
            return Reading(
                "unrecorded", reason=f"a newer gpudoctor may know the snapshot's {unknown} at {where}"
            )
        raise InputError(f"{name} is damaged at {where}: {problem}") from None
