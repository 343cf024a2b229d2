"""The link from a sweep to the pytest test that it runs in, with no import of pytest."""

import shlex
from collections.abc import Callable
from contextvars import ContextVar


class Host:
    """One test. Its sweeps are numbered from 1, and a token for a later one starts with `N/`."""

    def __init__(self, test_id: Callable[[], str], replay: str | None) -> None:
        self.sweeps = 0
        self.injected_runs = 0
        self._test_id = test_id
        self._replay = replay

    def begin_sweep(self) -> str | None:
        """Count a sweep, and return the token that it is to replay, if any."""
        self.sweeps += 1
        number, _, token = (self._replay or "").rpartition("/")
        if not token or (number or "1") != str(self.sweeps):
            return None
        return token

    def replay_command(self, token: str) -> str:
        number = f"{self.sweeps}/" if self.sweeps > 1 else ""
        return shlex.join(["pytest", self._test_id(), f"--chaos-replay={number}{token}"])


current_host: ContextVar[Host | None] = ContextVar("current_host", default=None)
