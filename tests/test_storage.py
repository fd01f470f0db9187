"""Atomic writes, and the lock that every kind of folder uses."""

import errno
import os
import stat
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import polyspan as ps
from polyspan.storage import is_vacant, locked, write_atomically


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


@pytest.mark.skipif(sys.platform != "linux", reason="the others sync in other ways")
def test_the_content_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a.txt", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    write_atomically(path, b"new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_folder_that_cannot_be_synced_is_written_to_all_the_same(tmp_path, monkeypatch):
    def only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", only_files)
    write_atomically(tmp_path / "a.txt", b"new")
    assert (tmp_path / "a.txt").read_bytes() == b"new" and names(tmp_path) == ["a.txt"]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot sync a folder")
@pytest.mark.parametrize("supported", [True, False])
def test_macos_is_asked_to_flush_the_drive(tmp_path, monkeypatch, supported):
    def fcntl(descriptor, command):
        if not supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        calls.append(command)

    calls = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC="full"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("plain"))
    write_atomically(tmp_path / "a.txt", b"new")
    assert calls == ["full" if supported else "plain"] * 2


def test_on_windows_a_write_waits_for_a_reader_but_not_for_ever(tmp_path, monkeypatch):
    def replace(draft, target):
        if sum(waited) < reading_seconds:
            raise PermissionError(errno.EACCES, "Access is denied")
        draft.rename(target.with_name("replaced.txt"))

    waited, reading_seconds = [], 1
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(time, "sleep", waited.append)
    monkeypatch.setattr(Path, "replace", replace)
    write_atomically(tmp_path / "a.txt", b"new")
    assert (tmp_path / "replaced.txt").read_bytes() == b"new"
    reading_seconds = 3600
    with pytest.raises(PermissionError, match=r"a\.txt"):
        write_atomically(tmp_path / "a.txt", b"newer")
    assert names(tmp_path) == ["replaced.txt"]


def test_only_the_holder_of_the_lock_sweeps_drafts_and_only_its_own(tmp_path):
    for name in ("kept.txt", ".a.part", "ours/.b.part", "theirs/.c.part"):
        write_atomically(tmp_path / name, b"")
    with locked(tmp_path, "busy", subfolders=["ours", "missing"]):
        (tmp_path / ".live.part").touch()
        with pytest.raises(ps.InputError, match="busy"), locked(tmp_path, "busy"):
            pass
        assert names(tmp_path) == [".live.part", ".lock", "kept.txt", "theirs/.c.part"]
    with locked(tmp_path, "busy"):
        assert ".live.part" not in names(tmp_path)


def test_a_lock_and_drafts_leave_a_folder_vacant(tmp_path):
    for name in (".lock", ".a.part"):
        (tmp_path / name).touch()
    assert is_vacant(tmp_path) and is_vacant(tmp_path / "missing")
    (tmp_path / ".git").touch()
    assert not is_vacant(tmp_path) and not is_vacant(tmp_path / ".git")
