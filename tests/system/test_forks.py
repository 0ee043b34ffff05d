import subprocess
import sys

from tests.support.posix import needs_posix

SCRIPT = """
import os, signal, sys, threading, time
import tensortool as tt

threading.Thread(target=lambda: tt.flatten).start()
while "numpy" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(30)
    os._exit(tt.flatten([[1, 2], [3, 4]]).size)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@needs_posix("fork")
def test_a_child_forked_during_a_first_use_can_use_the_package():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT]) == b"4\n"
