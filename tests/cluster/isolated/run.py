"""Runs the tests that need Ray, with loopback as the only network. Takes pytest's arguments."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
NO_NAMESPACE = 77

if __name__ == "__main__":
    folders = [str(each) for each in (HERE, HERE.parents[1], HERE.parents[1] / "store")]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)  # for the workers too
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_OVERRIDE_RESOURCES"] = '{"seat": 1}'  # on each node
    sys.path[:0] = [*folders, str(HERE.parents[2])]

    from benchmarks.isolation import leave_the_network

    if not leave_the_network():
        sys.exit(NO_NAMESPACE)
    import pytest

    sys.exit(pytest.main([str(HERE), *sys.argv[1:]]))
