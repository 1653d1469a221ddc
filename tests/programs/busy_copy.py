"""Runs ./app four times, keeps their shared copy busy briefly after they end, and waits until it is unmounted."""

import signal
import subprocess
import time
from pathlib import Path


def await_copy(is_there):
    deadline = time.monotonic() + 60
    while ("/app " in Path("/proc/self/mountinfo").read_text()) != is_there:
        assert time.monotonic() < deadline, "no copy came" if is_there else "the copy stayed"
        time.sleep(0.01)


apps = [subprocess.Popen("./app") for _ in range(4)]
await_copy(True)
# A signal would put this process in a ptrace stop until the recorder has given up unmounting the copy.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
with open("app"):
    Path("stop").touch()
    assert all(app.wait() == 0 for app in apps)
    time.sleep(0.02)
await_copy(False)
