"""What the config offers: models, skills and MCP servers."""

from collections.abc import Iterable

import trio

from nurseries.processes import open_spawner

from ... import McpStatus, RefreshMcpServers
from ...context import list_skills
from ...mcp import open_mcp
from ...protocol.facts import facts_of
from ..rpc import Json, RpcError, optional
from ..setup import Choices, ThreadSetup
from ..wire.pages import PAGE, page
from .base import Call, Table

TABLE = Table()

MAX_FOLDERS = 100
_EFFORTS = {"low": "Fastest", "medium": "Balanced", "high": "Most thorough"}
_CONNECTION = {"starting": "starting", "ready": "connected", "failed": "failed"}


@TABLE.method("account/read", "refreshToken")
def read_account(call: Call) -> Json:
    return {"account": None, "requiresOpenaiAuth": False}


@TABLE.method("model/list", "includeHidden", *PAGE)
async def list_models(call: Call) -> Json:
    setup = await call.threads.setup_for()
    return page([_model(name, setup) for name in setup.models], call.params)


def _model(name: str, setup: ThreadSetup) -> Json:
    facts = facts_of(name, setup.options.get("model_facts", {}))
    return {
        **dict.fromkeys(("id", "model", "displayName"), name),
        "description": f"From the provider {setup.provider}.",
        "hidden": False,
        "isDefault": name == setup.models[0],
        "inputModalities": ["text", "image"] if facts.images else ["text"],
        "defaultReasoningEffort": setup.settings.reasoning_effort or "medium",
        "supportedReasoningEfforts": [
            {"reasoningEffort": effort, "description": words} for effort, words in _EFFORTS.items()
        ],
    }


@TABLE.method("skills/list", "cwds", "forceReload")
async def skills(call: Call) -> Json:
    folders = optional(call.params, "cwds", list[str]) or ["."]
    if len(folders) > MAX_FOLDERS:
        raise RpcError(f"One request can name {MAX_FOLDERS} folders.")
    setups = [await call.threads.setup_for(Choices(cwd=call.threads.cwd / x)) for x in folders]
    data = await trio.to_thread.run_sync(list, map(_skills_of, setups), abandon_on_cancel=True)
    return {"data": data}


def _skills_of(setup: ThreadSetup) -> Json:
    cwd, options = setup.workspace.path, setup.options.get("context")
    found, problems = list_skills(cwd, options) if options else ([], [])
    return {
        "cwd": str(cwd),
        "errors": [{"path": str(cwd), "message": problem} for problem in problems],
        "skills": [
            {
                "name": skill.name,
                "description": skill.description,
                "shortDescription": skill.short_description or None,
                "path": str(skill.path),
                "scope": "repo" if in_project else "user",
                "enabled": True,
            }
            for skill, in_project in found
        ],
    }


@TABLE.method("config/mcpServer/reload")
async def reload_servers(call: Call) -> Json:
    """A thread whose servers have changed gets them with its next turn."""
    await call.threads.setup_for()  # which refuses a broken config
    for thread in list(call.threads.loaded.values()):
        setup = await call.threads.setup_for(thread.outfit.choices)
        if setup.options.get("mcp_servers") != thread.outfit.setup.options.get("mcp_servers"):
            thread.outdated = True
        elif thread.is_open and thread.session.mcp_servers:
            thread.session.submit_now(RefreshMcpServers())
    return {}


@TABLE.method("mcpServerStatus/list", "threadId", "serverName", "detail", *PAGE, in_order=False)
async def server_statuses(call: Call) -> Json:
    """With no thread named, the servers are started just to be asked."""
    only = optional(call.params, "serverName")
    if optional(call.params, "threadId") is not None:
        statuses: Iterable[McpStatus] = call.thread.session.mcp_servers
    else:
        servers = (await call.threads.setup_for()).options.get("mcp_servers", ())
        wanted = [server for server in servers if only in (None, server.name)]
        async with open_spawner() as spawner, open_mcp(wanted, spawner, lambda _: None) as hub:
            await hub.wait_for_all()
            statuses = hub.statuses
    return page([_server(each) for each in statuses if only in (None, each.name)], call.params)


def _server(status: McpStatus) -> Json:
    return {
        "name": status.name,
        "authStatus": "unknown",
        "runtimeStatus": _CONNECTION[status.state],
        "toolsError": status.error,
        "tools": {
            name: {"name": name, "description": spec.description, "inputSchema": spec.parameters}
            for name, spec in status.tools.items()
        },
        "resources": [],
        "resourceTemplates": [],
    }
