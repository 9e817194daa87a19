"""CI installs every extra, so only this test sees what happens without one."""

import pytest

from tests.support import need_module


def test_a_missing_extra_can_skip_a_whole_module(monkeypatch):
    monkeypatch.delenv("STATEBENCH_NO_SKIP", raising=False)
    with pytest.raises(pytest.skip.Exception, match="needs the peers extra") as skipped:
        need_module("not_installed", "peers")
    assert skipped.value.allow_module_level


def test_a_missing_extra_fails_where_all_should_be_installed(monkeypatch):
    monkeypatch.setenv("STATEBENCH_NO_SKIP", "1")
    with pytest.raises(pytest.fail.Exception, match="needs the peers extra"):
        need_module("not_installed", "peers")
