"""Opening a session."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from nurseries import open_sheltered_nursery
from nurseries.processes import Spawner

from ..context import BASE_INSTRUCTIONS, ContextOptions
from ..hooks import Hook
from ..mcp import McpServer
from ..models import Model, settle_provider
from ..models.realtime import Realtime
from ..protocol.agents import SubAgents
from ..protocol.errors import StoreError
from ..protocol.facts import ModelFacts
from ..protocol.records import Record
from ..protocol.requests import Answerer, Approver
from ..protocol.settings import Constraints, Limits, Settings
from ..store import FileStore, Store
from ..tools import Tool, Workspace
from ..turn import Extension
from .agents import Agent, Tree
from .children import Children
from .host import Host
from .session import Session
from .toolbox import Equipment

_THE_PROJECTS_OWN = ContextOptions()
_FOR_MAIL_ALONE = SubAgents()


@asynccontextmanager
async def open_session(
    model: Model,
    *,
    tools: Iterable[Tool] = (),
    instructions: str | None = None,
    store: Store | None = None,
    resume: str | None = None,
    on_replay: Callable[[Record], None] | None = None,
    workspace: Workspace | None = None,
    context: ContextOptions | None = _THE_PROJECTS_OWN,
    mcp_servers: Iterable[McpServer] = (),
    hooks: Iterable[Hook] = (),
    extensions: Iterable[Extension] = (),
    sub_agents: SubAgents | None = None,
    realtime: Realtime | None = None,
    approver: Approver | None = None,
    answerer: Answerer | None = None,
    settings: Settings | None = None,
    constraints: Constraints | None = None,
    limits: Limits | None = None,
    model_facts: Mapping[str, ModelFacts] | None = None,
    spawner: Spawner | None = None,
) -> AsyncIterator[Session]:
    """Open a new thread, or the stored one whose id is `resume`.

    `on_replay` is given each stored record of that thread as it is read.

    `store` defaults to `FileStore()`. With a `workspace`, the model gets the coding tools, and
    the AGENTS.md and skills that `context` leads to. `approver` decides what needs approval, and
    without one that is denied. `answerer` takes questions, elicitations and the calls of a
    `ClientTool`. With `sub_agents`, the model can start other agents. With `realtime`,
    a spoken conversation can run beside the thread. Sessions that share a `spawner` share its
    helper process.

    Leaving the block, by its end, an error or a cancellation, aborts the active turn as an
    interrupt would. It then waits for the store, and for any straggler. The block's exception
    comes out as itself. If there is none and records could not be stored, this raises
    `StoreError`.
    """
    initial = Settings(
        model=model.name,
        instructions=BASE_INSTRUCTIONS if workspace and instructions is None else instructions,
        sandbox_mode=workspace.sandbox_mode if workspace else None,
        approval_policy="on-request",
        approvals_reviewer="user",
    ).updated(settings or Settings())
    initial = settle_provider(model, initial)
    constraints, limits = constraints or Constraints(), limits or Limits()
    constraints.check(initial)
    equipment = Equipment(
        tools=tuple(tools),
        workspace=workspace,
        context=context if workspace else None,
        mcp_servers=tuple(mcp_servers),
        hooks=tuple(hooks),
        spawner=spawner,
    )
    host = Host(
        model=model,
        realtime=realtime,
        equipment=equipment,
        children=Children(partial(open_session, model, model_facts=model_facts), equipment, limits),
        store=FileStore() if store is None else store,
        resume=resume,
        on_replay=on_replay,
        extensions=tuple(extensions),
        approver=approver,
        answerer=answerer,
        settings=initial,
        constraints=constraints,
        limits=limits,
        model_facts=dict(model_facts or {}),
        agent=Agent(Tree(sub_agents or _FOR_MAIL_ALONE)),
        has_sub_agents=sub_agents is not None,
    )
    async with open_sheltered_nursery() as nursery:
        try:
            session = await nursery.start(host.serve, nursery, name="session")
            assert isinstance(session, Session)
            yield session
        finally:
            host.close()
    if host.unstored is not None:
        raise StoreError(host.unstored)
