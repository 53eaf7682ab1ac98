"""Cores and caches as each system describes them, and the thread count that follows."""

import os
import struct

import pytest

from stridewise.dispatch import thread_count
from stridewise.jit import affinity, isa, topology
from stridewise.jit.topology import Core

K, M = 1 << 10, 1 << 20


def linux(folder, cores, atoms=""):
    """Each core is its CPUs, its capacity or None, and its L2's size and sharers."""
    files = {"cpu_atom/cpus": atoms} if atoms else {}
    everything = ",".join(cpus for cpus, *_ in cores)
    files["system/cpu/online"] = everything
    for cpus, capacity, l2, sharers in cores:
        for cpu in topology.cpu_list(cpus):
            own = {"topology/thread_siblings_list": cpus} | ({"cpu_capacity": capacity} if capacity else {})
            caches = [(1, "Data", "48K", cpus), (1, "Instruction", "32K", cpus), (2, "Unified", l2, sharers)]
            for index, cache in enumerate([*caches, (3, "Unified", "30720K", everything)]):
                own |= {
                    f"cache/index{index}/{n}": v for n, v in zip(("level", "type", "size", "shared_cpu_list"), cache)
                }
            files |= {f"system/cpu/cpu{cpu}/{name}": value for name, value in own.items()}
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")
    return topology.on_linux(folder)


@pytest.fixture
def machine(monkeypatch):
    """A function from cores and allowed CPUs to the default thread count and the caches."""
    for name in ("STRIDEWISE_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def describe(cores, allowed=None, quotas=()):
        monkeypatch.setattr(topology, "host_cores", lambda: cores)
        monkeypatch.setattr(affinity, "allowed_cpus", lambda: allowed and frozenset(allowed))
        monkeypatch.setattr(thread_count, "cgroup_quotas", lambda: quotas)
        return thread_count.default(), isa.host_caches.__wrapped__()

    return describe


def test_a_server_gets_a_thread_for_each_core_within_affinity_and_quota(machine, tmp_path):
    cores = linux(tmp_path, [(f"{i},{i + 8}", None, "1024K", f"{i},{i + 8}") for i in range(8)])
    assert machine(cores) == (8, (48 * K, M, 30 * M))
    assert [machine(cores, allowed)[0] for allowed in ({0, 8}, {0, 1, 8}, range(8, 16))] == [1, 2, 8]
    assert machine(cores, quotas=[12, 3])[0] == 3


def test_intels_hybrid_uses_its_atoms_only_if_it_is_kept_to_them(machine, tmp_path):
    fast = [(f"{i}-{i + 1}", 1024 - i, "1280K", f"{i}-{i + 1}") for i in range(0, 12, 2)]
    cores = linux(tmp_path, fast + [(str(i), 1024, "2048K", "12-15") for i in range(12, 16)], atoms="12-15")
    assert machine(cores) == (6, (48 * K, 1280 * K, 30 * M))
    assert machine(cores, range(12, 16))[0] == 4
    assert cores[-1].caches[2] == 512 * K


def test_an_arm_with_three_kinds_of_core_leaves_out_the_little_ones(machine, tmp_path):
    kinds = [(160, "128K")] * 4 + [(750, "256K")] * 3 + [(1024, "1024K")]
    cores = linux(tmp_path, [(str(i), capacity, l2, str(i)) for i, (capacity, l2) in enumerate(kinds)])
    assert machine(cores) == (4, (48 * K, M, 30 * M))


def test_a_system_that_tells_nothing_gets_its_cpus_and_modest_caches(machine, tmp_path):
    assert machine(topology.on_linux(tmp_path), range(6)) == (6, isa.Caches())
    assert machine([])[0] == os.cpu_count()
    assert machine([Core(frozenset([0]), 1, {1: 0, 2: M})])[1] == isa.Caches(l2=M)


def test_macos(machine):
    apple = {"nperflevels": 2}
    for level, (count, l1, l2) in enumerate([(8, 128 * K, 12 * M), (2, 64 * K, 4 * M)]):
        facts = {"physicalcpu": count, "logicalcpu": count, "l1dcachesize": l1, "l2cachesize": l2, "cpusperl2": 4}
        apple |= {f"perflevel{level}.{name}": value for name, value in facts.items()}
    intel = {"physicalcpu": 6, "logicalcpu": 12, "l1dcachesize": 32 * K, "l2cachesize": 256 * K, "l3cachesize": 9 * M}
    found = [machine(topology.on_macos(lambda name, facts=facts: facts.get(name[3:], 0))) for facts in (apple, intel)]
    assert found == [(8, (128 * K, 3 * M, 12 * M)), (6, (32 * K, 256 * K, 9 * M))]


def test_windows(machine):
    def core(efficiency, mask, group=0):
        return struct.pack("<IIBB20xHQH6x", 0, 48, 0, efficiency, 1, mask, group)

    def cache(level, kind, size, mask):
        return struct.pack("<IIBBHII18xHQH6x", 2, 56, level, 8, 64, size, kind, 1, mask, 0)

    records = [core(0, 0b1), core(0, 0b10), core(1, 0b1100), core(1, 0b110000), core(1, 0b11, group=1)]
    records += [struct.pack("<II40x", 3, 48), cache(1, 2, 48 * K, 0b1100), cache(1, 1, 32 * K, 0b1100)]
    records += [cache(2, 0, 2 * M, 0b11), cache(2, 0, 1280 * K, 0b1100), cache(3, 0, 12 * M, 0b111111)]
    cores = topology.on_windows(b"".join(records))
    assert machine(cores) == (3, (48 * K, 1280 * K, 12 * M))
    assert (cores[0].caches[2], cores[-1].cpus) == (M, {64, 65})


def test_this_machine_has_as_many_cores_as_psutil_counts():
    psutil = pytest.importorskip("psutil")
    if not topology.host_cores() or not psutil.cpu_count(logical=False):
        pytest.skip("this system does not describe its cores")
    assert len(topology.host_cores()) == psutil.cpu_count(logical=False)
