"""Slash commands, and `!`."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, get_args

import attrs
import trio

from ... import (
    BaseBranch,
    CleanBackgroundTerminals,
    Commit,
    Compact,
    CustomReview,
    InterruptTree,
    InvalidInput,
    Op,
    Review,
    RunUserShellCommand,
    Session,
    Settings,
    ThreadRollback,
    ThreadSettings,
    TurnActive,
    UncommittedChanges,
)
from ...protocol.review import ReviewTarget
from ...protocol.settings import SANDBOX_MODES, ApprovalPolicy
from ..config import Config
from ..config_files import with_provider
from ..models import remote_model
from .blocks import Block, Diff, exact, heading, line
from .dialogs import Choice, Dialog
from .requests import question
from .status import model_of, permissions_of
from .ui import Ui

MAX_DIFF_LINES = 5000
"""For each file."""

COMMANDS = {
    "help": "List the commands and keys",
    "model": "Choose the model and its effort: [NAME [EFFORT]]",
    "provider": "Choose another of the config's providers: [NAME [MODEL]]",
    "permissions": "Choose what the model may do: [SANDBOX [POLICY]]",
    "diff": "Show what the latest turn changed",
    "review": "Review changes: [base BRANCH | commit SHA | INSTRUCTIONS]",
    "compact": "Summarise the thread, to free its context",
    "rollback": "Take back the latest turns: [COUNT] [files]",
    "terminals": "List the background terminals: [stop [ID]]",
    "agents": "List the sub-agents: [stop [PATH]]",
    "status": "Show the thread's id, settings, tokens and MCP servers",
    "new": "Start a new thread",
    "quit": "Leave; a running turn is interrupted and kept",
}
_ALIASES = {"exit": "quit", "ps": "terminals", "approvals": "permissions"}
_KEYS = {
    "Enter": "Send, or steer the running turn",
    "Ctrl-J": "New line; also Alt-Enter, or \\ and Enter",
    "Esc": "Interrupt the turn and its sub-agents",
    "Ctrl-C": "Interrupt, or clear the input, or twice to quit",
    "Ctrl-D": "Quit, if the input is empty",
    "Up, Ctrl-R": "Earlier input; that which has the typed text",
    "!COMMAND": "Run it yourself, with no sandbox; the model is told",
}
_COMMAND = re.compile(r"/([A-Za-z]+)(?:\s+(.*))?", re.S)
_EFFORTS = ("low", "medium", "high", "xhigh")
_asking_you = partial(Settings, approvals_reviewer="user")
_PERMISSIONS: dict[Choice, Settings] = {
    Choice("Read only", "Any change needs your approval"): _asking_you(sandbox_mode="read-only"),
    Choice("Workspace", "It can write in this folder, and asks for more"): _asking_you(
        sandbox_mode="workspace-write"
    ),
    Choice("Guardian", "The same, but a model answers for you"): _asking_you(
        sandbox_mode="workspace-write", approvals_reviewer="auto_review"
    ),
    Choice("Full access", "No sandbox: any file, and the network"): _asking_you(
        sandbox_mode="danger-full-access"
    ),
}


def completions(text: str) -> list[Choice]:
    if not text.startswith("/"):
        return []
    return [Choice(f"/{x}", note) for x, note in COMMANDS.items() if x.startswith(text[1:])]


def _table(title: str, rows: dict[str, str], empty: str = "None.") -> list[Block]:
    width = max(map(len, rows), default=0) + 2
    body = [line(text, mark=f"  {exact(key):{width}}", style="cyan") for key, text in rows.items()]
    return [heading((title, "bold")), *(body or [line((empty, "dim"))])]


def _misused(name: str) -> InvalidInput:
    return InvalidInput(f"Usage: /{name} {COMMANDS[name].partition(': ')[2]}".strip())


@attrs.define
class Commands:
    _ui: Ui
    _session: Session
    _config: Config
    wants_a_new_thread: bool = False

    async def run(self, text: str) -> bool:
        """False if the text is no command, such as a path. Raises an `AgentError` to refuse."""
        await trio.lowlevel.checkpoint()
        if text.startswith("!"):
            self._start(RunUserShellCommand(text[1:].strip()))
            return True
        if not (found := _COMMAND.fullmatch(text)):
            return False
        name, rest = _ALIASES.get(found[1], found[1]), found[2] or ""
        if name not in COMMANDS:
            raise InvalidInput(f"There is no command /{name}. Start with a space to send that.")
        if rest and ": [" not in COMMANDS[name]:
            raise _misused(name)
        handler: Callable[[str], Awaitable[None] | None] = getattr(self, f"_{name}")
        if waiting := handler(rest):
            await waiting
        return True

    def _help(self, _: str) -> None:
        commands = {f"/{name}": note for name, note in COMMANDS.items()}
        self._ui.show(*_table("Commands", commands), *_table("Keys", _KEYS))

    def _quit(self, _: str) -> None:
        self._ui.quit()

    def _new(self, _: str) -> None:
        self._check_idle()
        self.wants_a_new_thread = True

    def _compact(self, _: str) -> None:
        self._start(Compact())

    def _review(self, rest: str) -> None:
        target: ReviewTarget = CustomReview(rest) if rest else UncommittedChanges()
        match rest.split():
            case ["base" | "commit" as kind, revision]:
                try:
                    target = BaseBranch(revision) if kind == "base" else Commit(revision)
                except ValueError as error:
                    raise InvalidInput(f"{revision!r} is not a branch or a commit.") from error
        self._start(Review(target, self._config.review_model or None))
        self._ui.show(heading(("Review", "bold"), f" {rest or 'of the uncommitted changes'}"))

    def _rollback(self, rest: str) -> None:
        if not (found := re.fullmatch(r"([1-9][0-9]{0,5})?\s*(files)?", rest)):
            raise _misused("rollback")
        self._start(ThreadRollback(int(found[1] or 1), undo_files=bool(found[2])))

    async def _diff(self, _: str) -> None:
        files = re.split(r"^diff --git ", await self._session.diff(), flags=re.M)[1:]
        for file in files:
            head, mark, hunks = file.partition("\n@@")
            paths, _, notes = head.partition("\n")
            same = re.fullmatch(r"a/(.*) b/\1", paths)
            kinds = re.findall(r"^(?:new file|deleted file|new mode.*|GIT binary)", notes, re.M)
            title = heading(
                (exact(same[1] if same else paths), "bold"), (f"  {', '.join(kinds)}", "dim")
            )
            self._ui.show(title, Block(Diff(mark.lstrip() + hunks, MAX_DIFF_LINES)))
        if not files:
            self._ui.show(heading("The latest turn has changed nothing."))

    async def _model(self, rest: str) -> None:
        await trio.lowlevel.checkpoint()
        if len(words := rest.split() or await self._pick_a_model()) > 2:
            raise _misused("model")
        if words:
            self._change(Settings(model=words[0], reasoning_effort=next(iter(words[1:]), None)))

    async def _pick_a_model(self) -> list[str]:
        config, now = self._config, self._session.settings
        known = (now.model, config.model, config.fallback_model, config.review_model)
        names = list(dict.fromkeys(filter(None, known)))
        name = await self._pick(
            "Which model?", {**{Choice(x): x for x in names}, Choice("Another"): ""}
        )
        if name == "":
            name = await self._ui.type_in(Dialog((question("What is the model's name?"),)))
        if not name or not name.strip():
            return []
        as_it_is = Choice("As it is", now.reasoning_effort or "the server's default")
        efforts = {as_it_is: "", **{Choice(each): each for each in _EFFORTS}}
        effort = await self._pick("How much reasoning?", efforts)
        return [] if effort is None else [name.strip(), *effort.split()]

    async def _provider(self, rest: str) -> None:
        await trio.lowlevel.checkpoint()
        if not (spare := self._config.spare_providers):
            raise InvalidInput("The config has no other provider. Add one to [model_providers].")
        names = {Choice(name): [name] for name in (self._config.model_provider, *spare)}
        match rest.split() or await self._pick("Which provider?", names):
            case [name, *model] if len(model) < 2:
                if name in spare:
                    remote_model(with_provider(self._config, name))  # to say what it lacks
                elif name == self._config.model_provider:
                    name = self._config.recorded_provider
                self._change(Settings(provider=name, model=next(iter(model), None)))
            case [*_]:
                raise _misused("provider")

    async def _permissions(self, rest: str) -> None:
        await trio.lowlevel.checkpoint()
        words: list[Any] = rest.split()
        match words:
            case []:
                now = self._session.settings
                places = (n for n, x in enumerate(_PERMISSIONS.values()) if now.updated(x) == now)
                if chosen := await self._pick(
                    "What may the model do?", _PERMISSIONS, next(places, 0)
                ):
                    self._change(chosen)
            case [mode] if mode in SANDBOX_MODES:
                self._change(Settings(sandbox_mode=mode))
            case [mode, policy] if mode in SANDBOX_MODES and policy in get_args(ApprovalPolicy):
                self._change(Settings(sandbox_mode=mode, approval_policy=policy))
            case _:
                raise InvalidInput(
                    f"The sandbox is one of {', '.join(SANDBOX_MODES)}, "
                    f"and the policy one of {', '.join(get_args(ApprovalPolicy))}."
                )

    def _terminals(self, rest: str) -> None:
        running = {str(id): exact(command[:300]) for id, command in self._session.terminals.items()}
        match rest.split():
            case []:
                self._ui.show(*_table("Background terminals", running))
            case ["stop"]:
                self._session.submit_now(CleanBackgroundTerminals())
            case ["stop", id] if id in running:
                self._session.submit_now(CleanBackgroundTerminals(int(id)))
            case ["stop", id]:
                raise InvalidInput(f"No background terminal {id} is running.")
            case _:
                raise _misused("terminals")

    def _agents(self, rest: str) -> None:
        agents: dict[str, str] = {each.path: each.status for each in self._session.agents}
        match rest.split():
            case []:
                hint = "None. The model can start some if the feature multi_agent is on."
                self._ui.show(*_table("Sub-agents", agents, hint))
            case ["stop", *paths]:
                for path in paths or agents:
                    self._session.submit_now(InterruptTree(path))
            case _:
                raise _misused("agents")

    def _status(self, _: str) -> None:
        session, usage = self._session, self._session.usage
        rows = {
            "Thread": session.id,
            "Model": model_of(session.settings),
            "Permissions": permissions_of(session.settings),
            "Tokens": f"{usage.input_tokens:,} in ({usage.cached_input_tokens:,} cached), "
            f"{usage.output_tokens:,} out",
            **{f"Limit {x.name}": f"{x.used_percent:.0f}% used" for x in session.rate_limits},
            **{f"MCP {x.name}": f"{x.state} {x.error or ''}" for x in session.mcp_servers},
        }
        self._ui.show(*_table("Status", rows))

    async def _pick[T](self, title: str, choices: dict[Choice, T], selected: int = 0) -> T | None:
        place = await self._ui.choose(Dialog((question(title),), list(choices), selected=selected))
        return None if place is None else list(choices.values())[place]

    def _change(self, changes: Settings) -> None:
        self._session.submit_now(ThreadSettings(changes))
        now = self._session.settings
        shown = permissions_of(now) if changes.sandbox_mode else model_of(now)
        later = "  The running turn keeps what it has." if self._session.active_turn else ""
        self._ui.show(heading("From the next turn on: ", (shown, "cyan"), (later, "yellow")))

    def _start(self, op: Op) -> None:
        self._check_idle()  # or it would take that turn's place
        self._session.submit_now(op)

    def _check_idle(self) -> None:
        if self._session.active_turn is not None:
            raise TurnActive("A turn is running. Wait for it, or interrupt it with Esc.")
