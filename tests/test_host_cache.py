import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import host_cache
from harness.host_cache import HostCacheError, find_entry, get_cache_root, get_or_build_entry

CONTENT = bytes(range(256)) * 4


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_library(directory):
    (directory / "lib").mkdir()
    (directory / "lib/library.so.1").write_bytes(CONTENT)
    (directory / "lib/library.so").symlink_to("library.so.1")


def set_idle_time(path, idle_s):
    os.utime(path, (time.time() - idle_s,) * 2)


def test_concurrent_callers_build_an_entry_once():
    calls = []

    def build(directory):
        calls.append(directory)
        time.sleep(0.05)
        write_library(directory)

    with ThreadPoolExecutor(4) as pool:
        [entry] = set(pool.map(lambda _: get_or_build_entry("packages", "key", build), range(4)))
    assert len(calls) == 1
    assert (entry / "lib/library.so").read_bytes() == CONTENT


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda entry: (entry / "lib/library.so.1").write_bytes(bytes(len(CONTENT))),
        lambda entry: (entry / "lib/library.so.1").write_bytes(CONTENT[:100]),
        lambda entry: (entry / "lib/library.so.1").unlink(),
        lambda entry: (entry / "lib/library.so").unlink(),
        lambda entry: (entry.parent / "checksums.json").write_text(""),
    ],
    ids=["zeroed", "truncated", "deleted", "symlink deleted", "checksums truncated"],
)
def test_a_corrupt_entry_is_rebuilt(corrupt):
    corrupt(get_or_build_entry("packages", "key", write_library))
    assert find_entry("packages", "key") is None
    assert (get_or_build_entry("packages", "key", write_library) / "lib/library.so").read_bytes() == CONTENT


def test_an_interrupted_build_leaves_no_files():
    def build(directory):
        write_library(directory)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_or_build_entry("packages", "key", build)
    assert [path.name for path in get_cache_root().glob("*/*")] == ["key.lock"]


def test_least_recently_used_entries_of_any_kind_are_evicted_beyond_the_cap(monkeypatch):
    monkeypatch.setattr(host_cache, "MAX_CACHE_BYTES", 3.5 * len(CONTENT))
    for kind, idle_hours in [("images", 4), ("variants", 3), ("packages", 2)]:
        set_idle_time(get_or_build_entry(kind, "key", write_library).parent, idle_hours * 3600)
    assert find_entry("images", "key")
    get_or_build_entry("outputs", "key", write_library)
    assert [kind for kind in ("images", "variants", "packages", "outputs") if not find_entry(kind, "key")] == [
        "variants"
    ]


def test_small_entries_do_not_each_scan_the_cache(monkeypatch):
    scans = []
    monkeypatch.setattr(host_cache, "_evict_entries", lambda: scans.append(1))
    for index in range(5):
        get_or_build_entry("outputs", str(index), write_library)
    assert len(scans) == 1


def test_files_of_a_killed_build_are_deleted():
    partial = get_cache_root() / "packages/partial-1"
    partial.mkdir(parents=True)
    set_idle_time(partial, 2 * 86400)
    get_or_build_entry("images", "key", write_library)
    assert not partial.exists()


def test_an_unwritable_cache_is_named_with_a_remedy(tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    with pytest.raises(HostCacheError, match="XDG_CACHE_HOME"):
        get_or_build_entry("images", "key", write_library)


def test_a_change_after_a_successful_lookup_is_detected():
    entry = get_or_build_entry("packages", "key", write_library)
    assert find_entry("packages", "key") == find_entry("packages", "key") == entry
    time.sleep(0.02)  # longer than the resolution of file timestamps
    (entry / "lib/library.so.1").write_bytes(bytes(len(CONTENT)))
    assert find_entry("packages", "key") is None


def test_an_unchanged_entry_is_hashed_once_per_boot(monkeypatch):
    entry = get_or_build_entry("packages", "key", write_library)
    assert find_entry("packages", "key") == entry
    monkeypatch.setattr(host_cache, "_compute_checksum", lambda _path: "corrupted by a power loss")
    assert find_entry("packages", "key") == entry
    monkeypatch.setattr(host_cache, "_BOOT_ID", "the next boot")
    assert find_entry("packages", "key") is None
