"""Models that are made of other models: named providers, and a chain of fallbacks."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

import attrs

from ..protocol.errors import BadRequest, ConstraintViolation, ModelError, StreamFailed
from ..protocol.settings import CompactionStrategy, Settings
from .base import Connection, Model, OnEvent, Prompt
from .encoding import takes_freeform_tools
from .origins import MissingSummary, Origin, View
from .retry import RetryPolicy


class Providers:
    """Sends each turn to the model that `Settings.provider` names, by default the first."""

    def __init__(self, providers: Mapping[str, Model], *, default: str | None = None) -> None:
        if not providers:
            raise ValueError("Providers needs at least one provider.")
        self.providers = dict(providers)
        self.default = next(iter(providers)) if default is None else default
        if self.default not in providers:
            raise ValueError(_unknown(self.default, providers))
        self.name, self.retry = providers[self.default].name, providers[self.default].retry

    def __repr__(self) -> str:
        return f"Providers({self.providers!r}, default={self.default!r})"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async with AsyncExitStack() as stack:
            lanes = {}
            for name, model in self.providers.items():
                try:
                    connection = await stack.enter_async_context(model.connect())
                except ModelError as error:  # a missing key matters only once it is needed
                    connection = _Refusing(error)
                lanes[name] = _Lane(
                    model, connection, Origin("provider", name, name == self.default)
                )
            yield _ByProvider(lanes, self.default)


class Fallback:
    """When a model's retries run out, the next one takes over for the rest of the turn."""

    def __init__(self, model: Model, *fallbacks: Model) -> None:
        self.models = (model, *fallbacks)
        self.name, self.retry = model.name, model.retry

    def __repr__(self) -> str:
        return f"Fallback{self.models!r}"

    @property
    def providers(self) -> Mapping[str, Model]:
        return getattr(self.models[0], "providers", {})

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async with AsyncExitStack() as stack:
            lanes = []
            for place, model in enumerate(self.models):
                connection = await stack.enter_async_context(model.connect())
                lanes.append(_Lane(model, connection, Origin("fallback", str(place), not place)))
            yield _InOrder(lanes)


class Named:
    """A model as the only provider, so that `Settings.provider` can name it and turns record it."""

    def __init__(self, provider: str, model: Model) -> None:
        self.providers = {provider: model}
        self.name, self.retry = model.name, model.retry
        self.compaction: CompactionStrategy = getattr(model, "compaction", "local")
        self._model = model

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return self._model.connect()


def settle_provider(model: Model, settings: Settings) -> Settings:
    """Check that the provider exists, and fill in its model's name if none is chosen."""
    if settings.provider is None:
        return settings
    providers: Mapping[str, Model] = getattr(model, "providers", {})
    if settings.provider not in providers:
        raise ConstraintViolation(_unknown(settings.provider, providers))
    return attrs.evolve(settings, model=settings.model or providers[settings.provider].name)


def _unknown(name: str, known: Mapping[str, object]) -> str:
    choice = f"Choose from {sorted(known)}" if known else "The session's model is no Providers"
    return f"There is no provider {name!r}. {choice}."


@attrs.frozen
class Author:
    """Another provider, which should compact a thread that it has been serving."""

    settings: Settings
    sealed: bool
    """It left a summary that nobody else can read."""


@attrs.frozen
class Route:
    """Asks a connection where a prompt goes. For a plain connection, the answers are plain."""

    _connection: Connection
    _prompt: Prompt

    def retry(self, default: RetryPolicy) -> RetryPolicy:
        if ask := getattr(self._connection, "retry_for", None):
            default = ask(self._prompt)
        return default

    def compaction(self, default: CompactionStrategy) -> CompactionStrategy:
        if ask := getattr(self._connection, "compaction_for", None):
            default = ask(self._prompt)
        return default

    def fall_back(self, error: StreamFailed) -> str | None:
        """Switch to another way, if there is one, and say which."""
        ask = getattr(self._connection, "fall_back", None)
        return ask(self._prompt, error) if ask else None

    async def author(self, last_model: str | None) -> Author | None:
        ask = getattr(self._connection, "author_of", None)
        return await ask(self._prompt, last_model) if ask else None


@attrs.frozen
class _Refusing:
    _error: ModelError

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:  # noqa: ASYNC124
        raise type(self._error)(self._error.message)


class _Lane:
    """One model's connection, which sees only what that model can read."""

    def __init__(self, model: Model, connection: Connection, origin: Origin) -> None:
        self.model = model
        self.connection = connection
        self.origin = origin
        self.view = View(origin)
        self._missing_summary = MissingSummary()

    async def readable(self, prompt: Prompt) -> Prompt:
        # A model that routes in its turn knows better which name the request will carry.
        routes = isinstance(self.connection, _Switch)
        freeform = routes or takes_freeform_tools(prompt.settings.model)
        return attrs.evolve(prompt, items=await self.view.of(prompt.items, freeform=freeform))

    async def request(self, method: str, prompt: Prompt, on_event: OnEvent) -> None:
        if (send := getattr(self.connection, method, None)) is None:
            raise BadRequest("This model has no endpoint for compaction.")
        prompt = await self.readable(prompt)
        if self.view.foreign_summary is not None:
            self._missing_summary.warn(prompt.turn_id, prompt.settings.model, on_event)
        await send(prompt, lambda event: on_event(self.origin.labelled(event)))


class _Switch(ABC):
    @abstractmethod
    def _choose(self, prompt: Prompt) -> tuple[_Lane, Prompt]:
        """The lane, and the prompt with that lane's settings."""

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        lane, prompt = self._choose(prompt)
        await lane.request("stream", prompt, on_event)

    async def compact(self, prompt: Prompt, on_event: OnEvent) -> None:
        lane, prompt = self._choose(prompt)
        await lane.request("compact", prompt, on_event)

    async def prewarm(self, prompt: Prompt) -> None:
        with suppress(ConstraintViolation):  # the first turn reports it
            lane, prompt = self._choose(prompt)
            if prewarm := getattr(lane.connection, "prewarm", None):
                # A view of its own, since a turn may begin meanwhile.
                await prewarm(
                    await _Lane(lane.model, lane.connection, lane.origin).readable(prompt)
                )

    def retry_for(self, prompt: Prompt) -> RetryPolicy:
        lane, prompt = self._choose(prompt)
        return Route(lane.connection, prompt).retry(lane.model.retry)

    def fall_back(self, prompt: Prompt, error: StreamFailed) -> str | None:
        lane, prompt = self._choose(prompt)
        return Route(lane.connection, prompt).fall_back(error)


class _ByProvider(_Switch):
    def __init__(self, lanes: Mapping[str, _Lane], default: str) -> None:
        self._lanes = lanes
        self._default = default
        self._last_asked: tuple[_Lane, str | None] | None = None
        """With the model's name. A name alone cannot tell who had the thread: two may share it."""

    def _choose(self, prompt: Prompt) -> tuple[_Lane, Prompt]:
        name = self._default if prompt.settings.provider is None else prompt.settings.provider
        if (lane := self._lanes.get(name)) is None:
            raise ConstraintViolation(_unknown(name, self._lanes))
        return lane, _addressed(prompt, prompt.settings.model or lane.model.name)

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        lane, addressed = self._choose(prompt)
        self._last_asked = lane, addressed.settings.model
        await lane.request("stream", addressed, on_event)

    def compaction_for(self, prompt: Prompt) -> CompactionStrategy:
        lane, prompt = self._choose(prompt)
        return Route(lane.connection, prompt).compaction(getattr(lane.model, "compaction", "local"))

    async def author_of(self, prompt: Prompt, last_model: str | None) -> Author | None:
        if prompt.settings.provider not in (None, *self._lanes):
            return None  # the request reports it, once the input is recorded
        lane, prompt = self._choose(prompt)
        await lane.readable(prompt)
        asked = self._last_asked
        author = last = asked[0] if asked and asked[1] == last_model else None
        if (summary := lane.view.foreign_summary) is not None:
            author = next(
                (each for each in self._lanes.values() if each.origin.made(summary)), None
            )
        if author is None or author is lane:
            return None
        model = last_model if last_model and author is last else author.model.name
        return Author(
            Settings(provider=author.origin.name, model=model), sealed=summary is not None
        )


class _InOrder(_Switch):
    """It has no `compaction_for`: a sealed summary would be unreadable when it is most needed."""

    def __init__(self, lanes: Sequence[_Lane]) -> None:
        self._lanes = lanes
        self._turn_id: str | None = None
        self._place = 0

    def _place_of(self, prompt: Prompt) -> int:
        return self._place if prompt.turn_id == self._turn_id else 0

    def _choose(self, prompt: Prompt) -> tuple[_Lane, Prompt]:
        lane = self._lanes[place := self._place_of(prompt)]
        return lane, _addressed(prompt, lane.model.name) if place else prompt

    def fall_back(self, prompt: Prompt, error: StreamFailed) -> str | None:
        if note := super().fall_back(prompt, error):
            return note
        if (place := self._place_of(prompt) + 1) == len(self._lanes):
            return None
        self._turn_id, self._place = prompt.turn_id, place
        return f"{self._lanes[place].model.name} takes over for the rest of this turn."

    async def author_of(self, prompt: Prompt, last_model: str | None) -> Author | None:
        first = self._lanes[0]
        return await Route(first.connection, await first.readable(prompt)).author(last_model)


def _addressed(prompt: Prompt, model: str) -> Prompt:
    return attrs.evolve(prompt, settings=attrs.evolve(prompt.settings, provider=None, model=model))
