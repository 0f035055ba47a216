"""A GPU node's /sys, /dev and network, rebuilt in private namespaces around the fake driver."""

import os
import shlex
import shutil
import subprocess
import sys
from functools import cache

from support.cli import Result, environment
from support.driver import fake_driver, fake_driver_folder
from support.tools import missing, program

_STATES = {"DOWN": 1, "INIT": 2, "ACTIVE": 4}
_EMPTY_GID = ":".join(["0000"] * 8)


def _gid(index):
    return f"fe80{_EMPTY_GID[4:-1]}1" if index < 2 else f"{_EMPTY_GID[:25]}ffff:c000:0201"


@cache
def unshare():
    command = [program("unshare"), "--map-root-user", "--mount", "--net"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        missing("permission to make namespaces")
    return command


class Node:
    def __init__(self, root, gpus=1, **driver):
        self.root, self.steps, self.adapters = root, [], 0
        self.env = fake_driver(GPUS=gpus, **driver) | {"HOME": root}
        self.env["LD_LIBRARY_PATH"] += f":{root}/lib"
        self.write({"dev/null": "", "dev/urandom": "", "dev/shm/.keep": "", "sys/.keep": "", "lib/.keep": ""})
        self.shm = "1g"

    def write(self, files, under=""):
        for name, content in files.items():
            path = self.root / under / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
        return self

    def library(self, name):
        shutil.copy(fake_driver_folder() / "libcuda.so.1", self.root / "lib" / name)
        return self

    def slot(self, gpu, width=16, card=16, port=16, config=bytes(64), iommu=None):
        """`config` is the configuration space of the port above the GPU."""
        address, bridge = f"0000:{0xA0 + gpu:02x}:00.0", f"sys/devices/pci0000:00/0000:00:{gpu + 1:02x}.0"
        self.write({"max_link_width": port, "config": config}, bridge)
        files = {"vendor": "0x10de", "class": "0x030200", "current_link_speed": "2.5 GT/s PCIe"}
        files |= {"current_link_width": width, "max_link_width": card}
        self.write(files | ({"iommu_group/type": iommu} if iommu else {}), f"{bridge}/{address}")
        self.write({"sys/module/nvidia/version": "580.65.06"})
        link = self.root / "sys/bus/pci/devices" / address
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(self.root / bridge / address, link.parent))
        return self

    def port(self, *devices, state="ACTIVE", layer="InfiniBand", rate=400, gids=(0,), downed=0, node=True):
        for device in devices:
            files = {
                "state": f"{_STATES[state]}: {state}",
                "link_layer": layer,
                "counters/link_downed": downed,
            }
            files["rate"] = f"{rate} Gb/sec (4X NDR)"
            files |= {f"gids/{n}": _gid(n) if n in gids else _EMPTY_GID for n in range(32)}
            self.write(files, f"sys/class/infiniband/{device}/ports/1")
            self.write({f"sys/class/infiniband_verbs/uverbs{self.adapters}/ibdev": device})
            self.write({f"dev/infiniband/uverbs{self.adapters}": ""} if node else {})
            self.adapters += 1
        return self.library("libibverbs.so.1")

    def interface(self, name, address="192.0.2.1/24", up=True):
        """One end of a pair that leads nowhere else."""
        ip, other = program("ip"), f"veth{len(self.steps)}"
        self.steps += [f"{ip} link add {name} type veth peer name {other}"]
        self.steps += [f"{ip} link set {each} addrgenmode none" for each in (name, other)]
        self.steps += [f"{ip} address add {address} dev {name}"] if address else []
        self.steps += [f"{ip} link set {each} up" for each in ("lo", *((name, other) if up else ()))]
        return self

    def run(self, *arguments, **variables):
        steps = [
            *(f"mount --bind /dev/{name} dev/{name}" for name in ("null", "urandom")),
            f"mount -t tmpfs -o size={self.shm} shm dev/shm",
            *self.steps,
            "mount --rbind dev /dev",
            "mount --rbind sys /sys",
            "exec " + shlex.join([sys.executable, "-m", "gpudoctor", *map(str, arguments)]),
        ]
        done = subprocess.run(
            [*unshare(), "sh", "-ec", "\n".join(steps)],
            env=environment(self.env | variables),
            cwd=self.root,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not done.stderr, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    def check(self, *arguments, **variables):
        """The links' findings. The host's own limit on locked memory cannot be raised, so it is left out."""
        ids = "links,nccl-interface-missing,dev-shm-too-small,fabric-manager-not-running"
        ignored = [] if any("ulimit" in step for step in self.steps) else ["--ignore", "memlock-limit-low"]
        return self.run("check", "--select", ids, *ignored, "--format", "json", *arguments, **variables)
