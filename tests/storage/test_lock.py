"""The lease, which stands in for the system's lock in a bucket and on some cluster file systems."""

import time

import pytest
from etils import epath

import statebench_jax as sb
from statebench_jax.storage import lock


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr(lock.filelock, "FileLock", unsupported)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    return epath.Path(tmp_path)


def test_a_live_jobs_lease_is_respected_and_freed_at_its_end(folder):
    with lock.locked(folder):
        with pytest.raises(sb.StateBenchError, match="another job is writing"), lock.locked(folder):
            pass
        lock.check_held(folder)
    assert not list(folder.iterdir())


def test_a_dead_jobs_lease_expires(folder):
    (folder / ".lease").write_text("dead")
    with lock.locked(folder):
        assert "dead" not in (folder / ".lease").read_text()


def test_a_job_that_lost_its_lease_finds_out_and_leaves_the_new_one(folder):
    def write_on():
        for _ in range(100):
            (folder / ".lease").write_text("successor")
            time.sleep(0.1)
            lock.check_held(folder)

    with lock.locked(folder), pytest.raises(sb.StateBenchError, match="taken over"):
        write_on()
    assert (folder / ".lease").read_text() == "successor"
