"""The real CPU budget: affinity, cgroup quotas, limits on tasks, and whether a thread starts at all."""

import errno
import os
from collections.abc import Iterable, Iterator

from gpudoctor.core.declare import probe
from gpudoctor.facts.threads import Cpus, TaskLimit
from gpudoctor.system.text_files import cgroup_folders, fields, names, read

_CPUS = "/sys/devices/system/cpu"
_MOST_CPUS = 1 << 16
_UNLIMITED_STACK = 2 << 20  # What glibc gives each thread then.
_CAP_SYS_ADMIN, _CAP_SYS_RESOURCE = 1 << 21, 1 << 24
_WHOLE_UID_MAP = ["0", "0", "4294967295"]
# With this much room even if every task on the machine were the user's, they need not be counted.
_AMPLE_TASKS = 4096


def cpu_list(text: str) -> set[int]:
    """The CPUs in the kernel's notation, `0-3,8`."""
    cpus: set[int] = set()
    for part in text.split(","):
        first, _, last = part.strip().partition("-")
        if first.isdecimal() and (last or first).isdecimal():
            cpus.update(range(int(first), min(int(last or first) + 1, _MOST_CPUS)))
    return cpus


def _cores(cpus: Iterable[int], siblings: dict[int, int]) -> int:
    """Counts physical cores. `siblings` remembers each CPU's core, so that a core's file is read once."""
    found = set()
    for cpu in cpus:
        if cpu not in siblings:
            together = cpu_list(read(f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list"))
            siblings.update(dict.fromkeys({cpu, *together}, cpu))
        found.add(siblings[cpu])
    return len(found)


def _cpuset() -> int | None:
    for folder in cgroup_folders("cpuset"):
        if listed := read(folder / "cpuset.cpus.effective") or read(folder / "cpuset.effective_cpus"):
            return len(cpu_list(listed)) or None
    return None


def _quotas() -> Iterator[float]:
    for folder in cgroup_folders("cpu"):
        words = read(folder / "cpu.max").split()
        quota, period = (
            words if words[1:] else (read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        )
        if quota.isdecimal() and period.isdecimal() and int(quota) and int(period):
            yield int(quota) / int(period)


def _own_tasks() -> int:
    """Our threads and our children's, which will be gone when the job starts."""
    threads = names("/proc/self/task")
    children = [pid for thread in threads for pid in read(f"/proc/self/task/{thread}/children").split()]
    return len(threads) + sum(len(names(f"/proc/{pid}/task")) for pid in children)


def _cgroup_limits() -> Iterator[TaskLimit]:
    for folder in cgroup_folders("pids"):
        if (limit := read(folder / "pids.max")).isdecimal():
            current = read(folder / "pids.current")
            yield TaskLimit(
                "pids.max", int(limit), max(0, int(current) - _own_tasks()) if current.isdecimal() else 0
            )


def _is_exempt(status: dict[str, str]) -> bool:
    """The kernel lets the real root past RLIMIT_NPROC, but not the root of a user namespace."""
    capable = int(status.get("CapEff", "0"), 16) & (_CAP_SYS_ADMIN | _CAP_SYS_RESOURCE)
    return (os.getuid() == 0 or bool(capable)) and read("/proc/self/uid_map").split() in ([], _WHOLE_UID_MAP)


def _users_tasks(limit: int) -> int:
    everyones = read("/proc/loadavg").partition("/")[2].partition(" ")[0]
    if everyones.isdecimal() and limit - int(everyones) > _AMPLE_TASKS:
        return 0
    total, user = 0, os.getuid()
    for pid in filter(str.isdecimal, names("/proc")):
        try:
            status = os.stat(f"/proc/{pid}/task")
        except OSError:
            continue
        # The folder has two links, and one for each thread.
        total += max(1, status.st_nlink - 2) if status.st_uid == user else 0
    return max(0, total - _own_tasks())


def _thread_error() -> str:
    import threading

    try:
        threading.Thread(target=int, daemon=True).start()
    except RuntimeError:  # Python does not say why.
        import ctypes

        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        return errno.errorcode.get(libc.pthread_create(ctypes.byref(thread), None, libc.getpid, None), "")
    return ""


@probe("the affinity mask, cgroups and process limits")
def cpus() -> Cpus:
    import resource

    def limit(which: int) -> list[int | None]:
        return [None if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(which)]

    status = fields("/proc/self/status")
    allowed = os.sched_getaffinity(0)
    online = cpu_list(read(f"{_CPUS}/online")) | allowed
    siblings: dict[int, int] = {}
    limits = list(_cgroup_limits())
    soft, hard = limit(resource.RLIMIT_NPROC)
    if soft is not None and not _is_exempt(status):
        limits.append(TaskLimit("RLIMIT_NPROC", soft, _users_tasks(soft), hard))
    return Cpus(
        online=len(online),
        cores=_cores(online, siblings),
        affinity=len(allowed),
        affinity_cores=_cores(allowed, siblings),
        cpuset=_cpuset(),
        quota=min(_quotas(), default=None),
        task_limits=tuple(limits),
        address_space=limit(resource.RLIMIT_AS)[0],
        stack=limit(resource.RLIMIT_STACK)[0] or _UNLIMITED_STACK,
        thread_error=_thread_error(),
        seccomp=status.get("Seccomp") == "2",
    )
