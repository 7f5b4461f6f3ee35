"""The progress bar that slow commands show: on a terminal only, and gone afterwards."""

import contextlib
import os
import pty
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from kubectl_green.terminal import progress

with progress("Too quick to show", after_seconds=3600):
    pass
with progress("Outer [red]"), progress("Inner") as advance:
    advance(0.25)
    advance(0.25)
    sys.stdin.read()
print("the answer")
"""


@pytest.mark.timeout(60)
def test_a_terminal_shows_each_block_and_gets_its_cursor_back():
    screen, terminal = pty.openpty()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM], env=os.environ | {"TERM": "xterm"}, **pipes
    ) as run:
        os.close(terminal)
        shown = b""
        while b"50%" not in shown:
            shown += os.read(screen, 4096)
        run.stdin.close()
        with contextlib.suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
        os.close(screen)
        assert run.stdout.read() == b"the answer\n"

    assert b"Outer [red]" in shown
    assert b"Inner" in shown
    assert b"Too quick" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


def test_a_pipe_gets_no_bar():
    command, variables = [sys.executable, "-c", PROGRAM], os.environ | {"FORCE_COLOR": "1"}

    done = subprocess.run(command, input=b"", env=variables, capture_output=True)

    assert (done.returncode, done.stdout, done.stderr) == (0, b"the answer\n", b"")
