"""A suspended run, as after Ctrl-Z, has not hung."""

import signal
import subprocess
import sys
import time

SCRIPT = """
import sys
from outrider.system.watchdog import Watchdog
with Watchdog("a call", 1, "env.timeout"):
    print(flush=True)
    sys.stdin.read()
"""


def test_time_spent_suspended_does_not_count():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(2)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.1)
    assert process.returncode == 0
