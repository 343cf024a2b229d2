"""A hub, a real session on its tools, and the fake server."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from helpers import open_in_memory, outputs

from nurseries.processes import open_spawner
from trio_agent.mcp import McpServer, open_mcp
from trio_agent.testing import ScriptedModel, calls_raw

HERE = Path(__file__).parent


class Fake:
    def __init__(self, folder, name="fake"):
        self.name = name
        self.log = Path(folder) / f"{name}.log"
        self.log.touch()

    def server(self, behaviour=(), **options):
        behaviour = json.dumps({"log": str(self.log), **dict(behaviour)})
        args = ["-SI", HERE / "fake_mcp_server.py", behaviour]
        return McpServer(self.name, command=sys.executable, args=args, **options)

    def received(self, method):
        messages = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [message for message in messages if message.get("method") == method]

    @property
    def pids(self):
        return [message["pid"] for message in self.received("start")]


@asynccontextmanager
async def open_hub(*servers):
    warnings = []
    async with open_spawner() as spawner, open_mcp(servers, spawner, warnings.append) as hub:
        yield hub, warnings


class Rig:
    def __init__(self, hub, warnings, session, model):
        self.hub, self.warnings, self.session, self.model = hub, warnings, session, model

    @property
    def names(self):
        return [tool.spec.name for tool in self.hub.tools]

    async def start(self, *replies):
        self.session.set_tools(self.hub.tools)
        self.model.replies += replies
        return await self.session.start_turn("Go")

    async def finish(self, turn):
        """The output of the turn's last call."""
        assert (await turn.result()).text == "Done."
        return outputs(self.session)[-1]

    async def call(self, tool, /, **arguments):
        return await self.finish(await self.start(calling(tool, **arguments)))


def calling(tool, /, **arguments):
    """A bare name is that of a tool of the server "fake"."""
    is_whole = "mcp_" in tool or tool == "tool_search"
    return calls_raw(tool if is_whole else f"mcp__fake__{tool}", json.dumps(arguments))


@asynccontextmanager
async def open_rig(*servers, **options):
    model = ScriptedModel(then="Done.")
    async with open_hub(*servers) as (hub, warnings):
        await hub.wait_for(" ".join(f"${server.name}" for server in servers))
        async with open_in_memory(model, **options) as session:
            yield Rig(hub, warnings, session, model)
