import sys

from helpers import BACKEND, ROOT, run_python


def test_two_devices_give_the_same_step_as_one(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    script, store_file = ROOT / "tests" / "support" / "two_devices.py", tmp_path / "store"
    done = run_python(script, store_file, KERAS_BACKEND=BACKEND, GLOO_SOCKET_IFNAME=loopback)
    assert "same step" in done.stdout
