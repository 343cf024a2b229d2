"""Run the hooks of an event."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import attrs
import trio

from nurseries.groups import open_lone_nursery
from nurseries.processes import Spawner

from ..protocol.errors import explain
from ..protocol.text import well_formed
from .answers import read_failure, read_reply
from .command import run_command
from .errors import HookFailed
from .hook import Hook, HookEvent
from .notify import notify_argument
from .outcome import Outcome, combine
from .reply import Reply, reply_of_function, to_json_text

Watch = Callable[[Hook], AbstractContextManager[Callable[[Outcome], None]]]
"""Stands around each hook's run, and is told its outcome."""


def _unwatched(hook: Hook) -> AbstractContextManager[Callable[[Outcome], None]]:
    return nullcontext(lambda outcome: None)


class HookRunner:
    """`env` gives the commands' environment, and is called anew for each one."""

    def __init__(
        self,
        hooks: Iterable[Hook],
        spawner: Spawner,
        cwd: Path,
        env: Callable[[], Mapping[str, str]],
    ) -> None:
        self._hooks: dict[HookEvent, list[Hook]] = {}
        for hook in hooks:
            if not isinstance(hook, Hook):
                raise TypeError(f"Expected a Hook(event, run), not {hook!r}.")
            self._hooks.setdefault(hook.event, []).append(hook)
        self._spawner = spawner
        self._cwd = cwd
        self._env = env

    def has(self, event: HookEvent) -> bool:
        return event in self._hooks

    async def run(
        self,
        event: HookEvent,
        payload: Mapping[str, Any],
        subject: str | None = None,
        watch: Watch = _unwatched,
    ) -> Outcome:
        """Run the hooks that match `subject` concurrently. Their faults are in the outcome.

        Without a subject, matchers are ignored. If no hook matches, this is not a checkpoint.
        """
        hooks = [hook for hook in self._hooks.get(event, ()) if hook.applies_to(subject)]
        if not hooks:
            return Outcome()
        request = to_json_text({**payload, "hook_event_name": event, "cwd": str(self._cwd)})
        outcomes = [Outcome()] * len(hooks)

        async def fill(index: int) -> None:
            with watch(hooks[index]) as report:
                outcomes[index] = await self._outcome_of(hooks[index], request)
                report(outcomes[index])

        async with open_lone_nursery() as nursery:
            for index in range(len(hooks)):
                nursery.start_soon(fill, index)
        return combine(event, outcomes)

    async def _outcome_of(self, hook: Hook, request: str) -> Outcome:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            with trio.move_on_after(hook.timeout):
                return read_reply(hook, await self._call(hook, request))
            raise HookFailed(f"it timed out after {hook.timeout:g} s")
        except* (Exception, SystemExit) as errors:  # A script turned function may call sys.exit.
            problem = well_formed(explain(errors))
        return attrs.evolve(read_failure(hook, problem), failed=True)

    async def _call(self, hook: Hook, request: str) -> Reply:
        if callable(hook.run):
            return reply_of_function(await hook.run(json.loads(request)))  # a copy of its own
        env = {**self._env(), **hook.env}
        argv, stdin = hook.run, f"{request}\n"
        if isinstance(argv, str):
            argv = (env.get("SHELL") or "/bin/sh", "-c", argv)
        elif hook.event == "AfterAgent":
            argv, stdin = (*argv, notify_argument(json.loads(request))), ""
        return await run_command(self._spawner, argv, stdin.encode(), self._cwd, env)
