import pytest

from streamd.daemon.config import Packing, machine

MIB = 1 << 20


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"a/memory.max": "536870912", "a/b/memory.max": "max", "a/b/cpu.max": "50000 100000"}),
        ("0::/", {"memory.high": "536870912", "cpu.max": "100000 100000"}),
        (
            "4:memory:/outside\n2:cpu,cpuacct:/\n0::/",
            {
                "memory/memory.limit_in_bytes": "536870912",
                "cpu/cpu.cfs_quota_us": "9",
                "cpu/cpu.cfs_period_us": "10",
            },
        ),
    ],
)
def test_the_defaults_follow_the_control_group(tmp_path, monkeypatch, own, files):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    assert (Packing().memory, Packing().threads, Packing(threads=3).threads) == (320 * MIB, 1, 3)
