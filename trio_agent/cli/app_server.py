"""`trio-agent app-server`: the server, with the config behind it."""

import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import attrs
import click
import trio

from nurseries import open_lone_nursery
from nurseries.processes import Spawner, open_spawner

from .. import Extension, FileStore, InvalidInput, Model
from ..models.staying import ProviderGone
from ..server import AppServer, Choices, Pipes, ThreadSetup, open_app_server
from ..store import home_folder
from .config import LOCAL, Config, ConfigError, NoSuchProvider
from .config_files import Table, client_table, load_config
from .console import STDIN, STDOUT, Console
from .models import DEFAULT_MODEL, Facts, open_model, realtime_model, remote_facts, remote_model
from .sessions import session_options
from .telemetry import open_telemetry

_AS_IN_CODEX = {"sandbox_mode": "read-only"}
"""A client that names no sandbox counts on this one, in a folder that is not trusted."""


@attrs.frozen
class Address:
    host: str
    port: int
    token: str = attrs.field(repr=False)


def address_of(listen: str, token_file: Path | None) -> Address | None:
    """None stands for stdio."""
    if listen == "stdio://":
        return None
    try:
        url = urlsplit(listen)
        if url.scheme != "ws" or not url.hostname or url.port is None:
            raise ValueError("it is neither stdio:// nor ws://IP:PORT")
    except ValueError as error:
        raise click.UsageError(f"Cannot listen on {listen}: {error}.") from error
    if token_file is None:
        raise click.UsageError("A WebSocket listener needs a token: give --ws-token-file.")
    try:
        return Address(url.hostname, url.port, token_file.read_text("utf-8-sig").strip())
    except (OSError, ValueError) as error:
        raise click.UsageError(f"Cannot read the token in {token_file}: {error}") from error


@attrs.define
class _Setups:
    """The config is read anew for each thread, since it depends on the thread's folder."""

    overrides: Sequence[str]
    local: tuple[Model, Facts] | None = None
    extensions: Sequence[Extension] = ()
    spawner: Spawner | None = None

    def load(self, folder: Path, keys: Table) -> tuple[Config, list[str]]:
        return load_config(self.overrides, keys, folder, if_untrusted=_AS_IN_CODEX)

    def prepare(self, choices: Choices) -> ThreadSetup:
        try:
            config, warnings = self.load(choices.cwd, client_table(choices.config))
            options = session_options(
                config,
                choices.cwd,
                warnings.append,
                attended=True,
                instructions=choices.instructions,
            )
        except NoSuchProvider as error:
            raise ProviderGone(str(error)) from error
        except (ConfigError, OSError) as error:
            raise InvalidInput(str(error)) from error
        name, facts = config.model or DEFAULT_MODEL, remote_facts(config)
        if config.model_provider == LOCAL:
            if self.local is None:
                raise ProviderGone("Start the server with -c model_provider=local to use that.")
            name, facts = self.local[0].name, self.local[1]
        options["settings"] = attrs.evolve(options["settings"], model=name)
        shared = {"extensions": self.extensions, "spawner": self.spawner}
        return ThreadSetup(
            make_models=partial(self._models, config),
            options=options | shared | {"model_facts": facts},
            provider=config.model_provider,
            models=tuple(dict.fromkeys(filter(None, (name, config.review_model)))),
            review_model=config.review_model or None,
            warnings=tuple(warnings),
        )

    def _models(self, config: Config) -> dict[str, object]:
        local = self.local if config.model_provider == LOCAL else None
        try:
            models: dict[str, object] = {"model": local[0] if local else remote_model(config)}
            if config.features.realtime_conversation:
                models["realtime"] = realtime_model(config)
            return models
        except ConfigError as error:
            raise InvalidInput(str(error)) from error


async def serve(console: Console, *, overrides: Sequence[str], address: Address | None) -> int:
    setups = _Setups(overrides)
    config, _ = setups.load(Path(), {})  # so that a broken one stops the launch
    async with AsyncExitStack() as stack:
        setups.extensions = await stack.enter_async_context(open_telemetry(config.otel))
        setups.spawner = await stack.enter_async_context(open_spawner())
        if config.model_provider == LOCAL:
            setups.local = await stack.enter_async_context(open_model(config))
        opening = open_app_server(setups.prepare, FileStore(), cwd=Path(), home=home_folder())
        server = await stack.enter_async_context(opening)
        if address is not None:
            return await _listen(server, address, console)
        client = server.connect(Pipes(os.dup(STDIN), os.dup(STDOUT)))
        await client.read(server.handle)
    if client.fell_behind:
        console.line("error: The client has stopped reading, so the server has ended.")
    return int(client.fell_behind)


async def _listen(server: AppServer, address: Address, console: Console) -> int:
    from ..server import websocket

    async with open_lone_nursery() as nursery:
        try:
            port = await nursery.start(
                websocket.serve, server, address.host, address.port, address.token
            )
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot listen: {error}") from error
        host = f"[{address.host}]" if ":" in address.host else address.host
        console.line(f"listening on ws://{host}:{port}")
        await trio.sleep_forever()
    return 0
