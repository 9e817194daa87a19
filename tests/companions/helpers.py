"""Stand-ins that die or hang, and finding out whether they were ended."""

import subprocess

from tests.support import wait_until


def program(path, body):
    """A shell script that first starts a child of its own, and notes both of their ids."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nsleep 600 >/dev/null &\necho $$ $! >"$0.ids"\n{body}\n')
    path.chmod(0o755)
    return path


def assert_no_orphan(path):
    ids = ",".join(path.with_name(f"{path.name}.ids").read_text().split())
    assert ids.count(",") == 1

    def gone():
        states = subprocess.run(["ps", "-o", "stat=", "-p", ids], capture_output=True, text=True)
        return all(state.startswith("Z") for state in states.stdout.split())

    wait_until(gone, 10)
