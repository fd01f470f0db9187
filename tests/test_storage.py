"""Atomic writes, and the lock that every kind of folder uses."""

import errno
import os
import stat

import pytest

import polyspan as ps
from polyspan.storage import is_vacant, locked, write_atomically


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot sync a folder")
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
