"""What a method is, and what it is handed."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial

import attrs

from ... import TraceContext
from ..client import Client
from ..rpc import Json, optional, refuse_others, required
from ..thread import LoadedThread
from ..threads import Threads

LABELS = ("serviceName", "threadSource", "sessionStartSource", "turnTrigger")
"""Parameters that only feed Codex's analytics."""
PREFERENCES = ("personality", "serviceTier", "serviceTierForTurn")
"""Parameters that get a warning, since going without them does no harm."""


@attrs.define
class Call:
    params: Json
    client: Client
    threads: Threads
    announce: Callable[[str, Json], None]
    """Sends a notification to every client."""
    trace: TraceContext | None
    arrival: int
    """Its place among all requests to the server."""
    follow_ups: list[Callable[[], None]] = attrs.Factory(list)

    @property
    def thread_id(self) -> str:
        thread_id: str = required(self.params, "threadId")
        return thread_id

    @property
    def thread(self) -> LoadedThread:
        return self.threads.get(self.thread_id)

    def after_the_reply(self, action: Callable[..., None], *arguments: object) -> None:
        self.follow_ups.append(partial(action, *arguments))


Handler = Callable[[Call], Json | Awaitable[Json]]


@attrs.frozen
class Method:
    name: str
    handler: Handler
    parameters: frozenset[str]
    experimental: bool
    in_order: bool
    """It changes its thread, so it waits for that thread's earlier requests."""
    waits: Callable[[Call], bool]
    """Whether the handler gives an awaitable for this call."""

    def check(self, call: Call) -> None:
        refuse_others(call.params, self.parameters, self.name)
        for name in self.parameters.intersection(PREFERENCES, call.params):
            if optional(call.params, name) not in (None, "none", "default"):
                warning = {"message": f"trio-agent has no `{name}`, and goes without it."}
                call.after_the_reply(call.client.notify, "warning", warning)


class Table(dict[str, Method]):
    def method[H: Handler](
        self,
        name: str,
        *parameters: str,
        experimental: bool = False,
        in_order: bool = True,
        waits_if: Callable[[Call], bool] | None = None,
    ) -> Callable[[H], H]:
        """A parameter that is not named here is refused."""

        def add(handler: H) -> H:
            is_async = inspect.iscoroutinefunction(handler)
            waits = waits_if or (lambda _: is_async)
            self[name] = Method(name, handler, frozenset(parameters), experimental, in_order, waits)
            return handler

        return add
