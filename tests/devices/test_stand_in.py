import subprocess
import sys
from pathlib import Path


def test_the_device_checks_pass_on_a_stand_in():
    file = Path(__file__).with_name("on_stand_in.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
