"""What a scenario sees: the faults that it offers, and whether they fired."""

import contextvars
import inspect
import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self

import trio

from ._internals import as_root_task
from ._plans import CANCEL_ALL, Injection, Trigger
from ._tree import FAULT_TASK_PREFIX, waits


class Fault:
    """One fault of one run. As a context manager, it is on offer until the block ends."""

    def __init__(self, name: str, action: Callable[[], object], offers: dict[str, Fault]) -> None:
        self.name = name
        self.step: int | None = None
        """How many steps it had been on offer for when it fired."""
        self.time: float | None = None
        """`trio.current_time()` when it fired."""
        self.result: object = None
        """What the action returned, once it has."""
        self._action = action
        self._context = contextvars.copy_context()
        self._offers = offers

    @property
    def fired(self) -> bool:
        return self.step is not None

    def withdraw(self) -> None:
        """Keep it from firing from now on. An async action that has begun goes on."""
        if self._offers.get(self.name) is self:
            del self._offers[self.name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.withdraw()

    def __repr__(self) -> str:
        state = f"fired at step {self.step}" if self.fired else "not fired"
        return f"<Fault {self.name!r}, {state}>"


class Chaos:
    """A scenario's handle on its run."""

    def __init__(self, injector: Injector) -> None:
        self._injector = injector

    def fault[*Args](self, name: str, action: Callable[[*Args], object], *args: *Args) -> Fault:
        """Offer a fault from the next step on. It fires once at most.

        `action(*args)` is called between two steps. If it returns an awaitable, that is awaited
        in a task of its own, outside the scenario's cancel scopes. If it raises, the run fails.
        """
        if name == CANCEL_ALL:
            raise ValueError(f"The name {name!r} is reserved for scenarios that name no fault")
        if not callable(action):
            raise TypeError(f"Fault {name!r} needs a function to call, not {action!r}")
        self._injector.offered.pop(CANCEL_ALL, None)
        self._injector.steps.pop(CANCEL_ALL, None)
        return self._injector.offer(name, partial(action, *args))

    @property
    def fired(self) -> tuple[Fault, ...]:
        """The faults that have fired in this run, in order."""
        return tuple(self._injector.fired)

    async def calm(self) -> None:
        """Withdraw every fault, and wait for the async actions that have begun."""
        self._injector.offered.clear()
        await trio.lowlevel.checkpoint()
        await self._injector.calm()


class Injector:
    """Counts the steps for which each fault is on offer, and fires those that are due."""

    def __init__(
        self, trigger: Trigger, order: random.Random, on_error: Callable[[BaseException], None]
    ) -> None:
        self.offered: dict[str, Fault] = {}
        self.steps: dict[str, int] = {}
        self.steps_at_last_fault: dict[str, int] = {}
        self.span = 0
        """The number of steps with any named fault on offer."""
        self.fired: list[Fault] = []
        self.injections: list[Injection] = []
        self.scenes: list[str] = []
        self._trigger = trigger
        self._order = order
        self._on_error = on_error
        self._actions_done: list[trio.Event] = []

    def offer(self, name: str, action: Callable[[], object]) -> Fault:
        if name in self.offered:
            raise ValueError(f"Fault {name!r} is on offer already. Withdraw it, or rename one.")
        self.steps.setdefault(name, 0)
        self.offered[name] = fault = Fault(name, action, self.offered)
        return fault

    def step(self, prepare: Callable[[], str]) -> bool:
        """Take one step; say whether a fault fired. `prepare` runs first, and names the moment."""
        moment = None
        while self.offered and (
            name := self._trigger.due(self.offered, self.steps, len(self.fired))
        ):
            moment = moment or prepare()
            self._fire(self.offered.pop(name), moment)
        for name in self.offered:
            self.steps[name] += 1
        self.span += CANCEL_ALL not in self.offered
        return moment is not None

    async def calm(self) -> None:  # noqa: ASYNC910
        self.offered.clear()
        while self._actions_done:
            await self._actions_done[-1].wait()
            self._actions_done = [done for done in self._actions_done if not done.is_set()]
            self.offered.clear()  # the action may have offered more

    def _fire(self, fault: Fault, moment: str) -> None:
        fault.step, fault.time = self.steps[fault.name], trio.current_time()
        self.fired.append(fault)
        self.injections.append(Injection(fault.name, fault.step))
        self.steps_at_last_fault = self.steps.copy()
        # An async action starts in the next batch, whichever step of this one fired it.
        # A new shuffle gives it a different place there each time.
        self._order.seed(self._order.getrandbits(32) + fault.step)
        self.scenes.append(
            f"When {fault.name!r} fired (step {fault.step}, {moment}), the tasks were:\n{waits()}"
        )
        try:
            with as_root_task():
                result = fault._context.run(fault._action)
        except BaseException as error:  # noqa: ASYNC103 - trio would only log it
            self._fail(fault, error)
            return  # noqa: ASYNC104
        if inspect.isawaitable(result):
            self._actions_done.append(done := trio.Event())
            name = FAULT_TASK_PREFIX + fault.name
            trio.lowlevel.spawn_system_task(
                self._finish, fault, result, done, name=name, context=fault._context
            )
        else:
            fault.result = result

    async def _finish(self, fault: Fault, action: Awaitable[object], done: trio.Event) -> None:
        try:
            fault.result = await action
        except trio.Cancelled:
            raise
        except BaseException as error:  # a system task must not raise
            self._fail(fault, error)
        finally:
            done.set()

    def _fail(self, fault: Fault, error: BaseException) -> None:
        error.add_note(f"Raised by the action of fault {fault.name!r}.")
        self._on_error(error)
