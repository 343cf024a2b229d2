"""Codex and trio-agent as programs, each behind `app-server`."""

import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Self

from ..isolation import quiet_environment
from ..repository import make_repository
from .app_client import AppClient, AppThread, Json, open_app

SANDBOXED = "sandboxed"
"""The kind of conversation whose commands run in `workspace-write`."""
REPOSITORY_FILES = 500
OUR_PROGRAM = str(Path(sys.executable).with_name("trio-agent"))

_CONFIG = """
model = "{model}"
model_provider = "scripted"
{settings}

[model_providers.scripted]
name = "Scripted"
base_url = "{base_url}"
{provider}
"""
_CODEX_SETTINGS = """
analytics.enabled = false
feedback.enabled = false
check_for_update_on_startup = false
features = { plugins = false, apps = false, shell_snapshot = false }
"""
"""Without these it would wait for the network, and start a login shell for each thread."""


class Ours:
    program = OUR_PROGRAM
    model = "gpt-5.5"
    """Codex offers its plain tools to this one, and a JavaScript tool to newer ones."""
    settings = provider = ""
    client: AppClient
    _launched: AbstractAsyncContextManager[AppClient]

    def __init__(self, base_url: str, folder: Path) -> None:
        self.home, self.work = folder / "home", folder / "work"
        for each in (self.home, self.work):
            each.mkdir(exist_ok=True)
        homes = dict.fromkeys(("HOME", "CODEX_HOME", "TRIO_AGENT_HOME"), str(self.home))
        self.environment = quiet_environment() | homes
        self._base_url = base_url

    @property
    def pid(self) -> int:
        return self.client.pid

    def configure(self) -> None:
        chosen = {"model": self.model, "settings": self.settings, "provider": self.provider}
        (self.home / "config.toml").write_text(_CONFIG.format(base_url=self._base_url, **chosen))

    async def __aenter__(self) -> Self:
        self.configure()
        self._launched = open_app(self.program, self.environment, self.work)
        self.client = await self._launched.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> bool | None:
        return await self._launched.__aexit__(*error)  # type: ignore[arg-type]  # noqa: ASYNC102

    @asynccontextmanager
    async def open_conversation(
        self, tool: str, snapshot: list[Json] | None, resume: str | None = None
    ) -> AsyncIterator[AppThread]:
        sandbox = "workspace-write" if tool == SANDBOXED else "danger-full-access"
        choices = {"cwd": str(self.work), "sandbox": sandbox, "approvalPolicy": "never"}
        if resume is None:
            reply = await self.client.request("thread/start", **choices)
        else:
            reply = await self.client.request("thread/resume", threadId=resume, **choices)
        thread = AppThread(self.client, reply["thread"]["id"])
        if snapshot:
            await self.client.request("thread/inject_items", threadId=thread.id, items=snapshot)
        yield thread
        await self.client.request("thread/unsubscribe", threadId=thread.id)
        del self.client.listeners[thread.id]


class InARepository(Ours):
    """As agents usually are. It costs trio-agent a baseline for each turn's diff."""

    def __init__(self, base_url: str, folder: Path) -> None:
        super().__init__(base_url, folder)
        if not (self.work / ".git").exists():
            make_repository(self.work, REPOSITORY_FILES)


class Codex(InARepository):
    settings = _CODEX_SETTINGS

    def __init__(self, base_url: str, folder: Path) -> None:
        from codex_cli_bin import bundled_codex_path

        super().__init__(base_url, folder)
        self.program = str(bundled_codex_path())
