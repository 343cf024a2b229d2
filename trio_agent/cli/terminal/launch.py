"""From the command line to a conversation: trust, the thread to resume, the session."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import attrs
import trio

from ... import FileStore, StoreError, ThreadInfo, open_session, watched
from ...store import home_folder
from ..config_files import PROJECT_FOLDER
from ..console import STDOUT, Console
from ..execute import Earlier
from ..models import open_model, with_spare_providers
from ..sessions import session_options
from ..source import ConfigSource
from ..telemetry import open_telemetry
from ..threads import find_thread, no_threads, recent_threads
from .blocks import Block, exact, heading, line, warning
from .chat import Chat
from .dialogs import Choice, Dialog
from .recall import load_inputs
from .requests import question
from .status import home_relative
from .ui import open_ui

LISTED_THREADS = 500
_TRUST = (
    Choice("No, go on without it", key="n"),
    Choice("Yes, this time", key="y"),
    Choice("Yes, and remember that", key="a"),
)


@attrs.frozen
class Launch:
    source: ConfigSource
    prompt: str | None
    images: Sequence[str]
    earlier: Earlier | None
    pick: bool
    """Let the user choose the earlier thread."""


async def interact(console: Console, *, launch: Launch) -> int:
    logging.getLogger().addHandler(logging.NullHandler())  # a stray line would tear the frame
    store, thread_id = FileStore(), None
    if launch.earlier and not (thread_id := await _earlier_thread(console, store, launch)):
        return 0
    if (source := await _settle_trust(console, launch.source)) is None:
        return 0
    moves: list[str] = []
    if thread_id is not None:
        source = source.going_on_from(await store.latest_turn(thread_id), moves.append)
    config, warnings = source.load()
    options = session_options(config, source.folder, warnings.append, attended=True)
    source.check(warnings)
    history_file = home_folder() / "history.jsonl"
    saved = history_file if config.history.persistence == "save-all" else None
    inputs = await trio.to_thread.run_sync(load_inputs, history_file) if saved else []
    folder, prompt, last_used = options["workspace"].path, launch.prompt, thread_id
    unused: list[str] = []
    try:
        # The model first, since a local one reports its download on stderr.
        async with (
            open_telemetry(config.otel) as extensions,
            open_model(config) as (model, facts),
            open_ui(console, inputs) as ui,
        ):
            model = with_spare_providers(model, config)
            options |= {"store": store, "model_facts": facts, "extensions": extensions}
            ui.show(*_banner(folder), *map(warning, warnings + moves))
            ui.partner = chat = Chat(ui, config, folder, facts, saved)
            options |= {"approver": chat.ask, "answerer": chat.ask}
            while True:
                options["resume"] = thread_id
                async with watched(open_session(model, **options), chat.show) as session:
                    try:
                        await chat.converse(session, prompt, launch.images)
                    finally:
                        if session.history or session.active_turn:
                            last_used = session.id
                        elif thread_id is None:
                            unused.append(session.id)
                options["settings"], thread_id, prompt = session.settings, None, None
                ui.show(heading(("New thread", "bold")))
    finally:
        if last_used is not None:
            console.line(f"\nTo go on: trio-agent resume {last_used}", STDOUT)
    for each in unused:  # or each look at the terminal would leave an empty thread
        with suppress(StoreError):
            await store.delete(each)
    return 0


def _banner(folder: Path) -> tuple[Block, ...]:
    about = f" {version('trio-agent')} in {home_relative(str(folder))}"
    return (line(("trio-agent", "bold"), (about, "dim"), mark="◆ ", style="cyan"),)


async def _ask_first(console: Console, dialog: Dialog) -> int | None:
    async with open_ui(console) as ui:
        return await ui.choose(dialog)
    return None  # the terminal is gone


async def _settle_trust(console: Console, source: ConfigSource) -> ConfigSource | None:
    """None if the user backs out."""
    await trio.lowlevel.checkpoint()
    project = source.folder.resolve() / PROJECT_FOLDER
    has_its_own = project.is_dir() and project != home_folder().resolve()
    if not (has_its_own and source.trust_is_open()):
        return source
    details = (
        question("Do you trust this folder?"),
        heading((exact(str(project.parent)), "cyan"), mark="  "),
        heading(
            f"It has its own config in {PROJECT_FOLDER}. With your trust, that can run hooks and "
            "MCP servers outside the sandbox, and switch the sandbox off.",
            mark="  ",
        ),
    )
    place = await _ask_first(console, Dialog(details, _TRUST))
    if place is None:
        return None
    if _TRUST[place].key == "a":
        source.save_trust()
    return source if _TRUST[place].key == "n" else source.trusting()


async def _earlier_thread(console: Console, store: FileStore, launch: Launch) -> str | None:
    """None if the user backs out."""
    assert launch.earlier is not None
    folder = None if launch.earlier.anywhere else launch.source.folder
    if not launch.pick:
        return await find_thread(store, launch.earlier.wanted, folder)
    if not (threads := await recent_threads(store, folder, limit=LISTED_THREADS)):
        raise no_threads(folder)
    choices = [_listed(each, time.time(), with_folder=folder is None) for each in threads]
    dialog = Dialog((question("Resume which thread?"),), choices, searchable=True)
    place = await _ask_first(console, dialog)
    return None if place is None else threads[place].id


def _listed(thread: ThreadInfo, now: float, *, with_folder: bool) -> Choice:
    minutes = max(int(now - thread.updated_at) // 60, 0)
    units = ((minutes // 1440, "d"), (minutes // 60, "h"), (minutes, "min"))
    age = next((f"{count} {unit} ago" for count, unit in units if count), "just now")
    where = f"{home_relative(thread.cwd or '')}  " if with_folder else ""
    return Choice(f"{age:>10}  {where}{exact(thread.name or thread.preview or thread.id)}")
