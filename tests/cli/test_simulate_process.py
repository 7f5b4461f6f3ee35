"""`kubectl green simulate` as a process of its own: in a pipe, and on a terminal."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

COMMAND = [Path(sys.executable).with_name("kubectl-green"), "simulate"]


def test_with_no_arguments_it_runs_the_example():
    done = subprocess.run(COMMAND, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert "synthetic" in done.stdout
    assert "less carbon" in done.stdout
    assert "\x1b" not in done.stdout


def workers_of(command):
    found = []
    for child in command.children():
        with contextlib.suppress(psutil.Error):
            found += [child] * ("--multiprocessing-fork" in child.cmdline())
    return found


def all_shown(screen):
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    return shown.decode()


@pytest.mark.skipif(os.cpu_count() == 1, reason="one CPU gets no workers")
def test_ctrl_c_ends_the_bar_and_the_workers_even_as_they_start(tmp_path, pytestconfig):
    (jobs := tmp_path / "jobs.csv").write_text("name,submit,duration,cpus\n" + "j,2025-06-02,60,1\n" * 5000)
    grid = pytestconfig.rootpath / "examples" / "replay" / "grid.csv"
    screen, terminal = pty.openpty()
    command = psutil.Popen(
        [*COMMAND, "--workload", jobs, "--grid", grid, "--max-delay", "24h"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    while len(workers := workers_of(command)) < 2:
        assert command.poll() is None
        time.sleep(0.02)
    time.sleep(0.2)

    os.killpg(command.pid, signal.SIGINT)

    shown = all_shown(screen)
    assert (command.communicate()[0], command.returncode) == (b"", 130)
    assert "Replaying" in shown
    assert "Traceback" not in shown
    assert "Warning" not in shown
    assert not psutil.wait_procs(workers, timeout=5)[1]
