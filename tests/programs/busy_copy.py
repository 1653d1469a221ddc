"""Runs ./app four times, and keeps their shared copy open until it has been unmounted."""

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
with open("app"):
    Path("stop").touch()
    assert all(app.wait() == 0 for app in apps)
    await_copy(False)
