"""Nurseries for a library's boundary, where one error should come out as itself."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from types import TracebackType

import trio


def lone(error: BaseException) -> BaseException:
    """Return the only member of a group of one. Several errors stay a group."""
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        member: BaseException = error.exceptions[0]
        return member
    return error


def without_cancelled(error: BaseException | None) -> BaseException | None:
    """What failed, if anything. A `Cancelled` can be dropped: the next checkpoint raises it."""
    if isinstance(error, BaseExceptionGroup):
        return error.split(trio.Cancelled)[1]
    return None if isinstance(error, trio.Cancelled) else error


def open_lone_nursery() -> AbstractAsyncContextManager[trio.Nursery]:
    """Like `trio.open_nursery`, but a single error is raised without a group around it."""
    return _LoneNursery()


class _LoneNursery:
    """A class, since an interrupt unwinds several, and an async generator costs more."""

    __slots__ = ("_manager",)

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> trio.Nursery:
        self._manager = trio.open_nursery()
        return await self._manager.__aenter__()

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        try:
            return await self._manager.__aexit__(kind, raised, traceback)  # noqa: ASYNC102
        except BaseExceptionGroup as group:
            error = lone(without_cancelled(group) or group)
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # `raise` replaces it with whatever ended the block


@asynccontextmanager
async def open_sheltered_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks outlive an error or a cancellation of the block.

    Only the block sees outer cancellation. It must tell the tasks to end, in a `finally`,
    because leaving waits for them. Its own exception then comes out as itself. A task that
    fails cancels the other tasks and the block, as in any nursery.
    """
    block_scope = trio.CancelScope()
    block_ended = trio.Event()
    block_error: BaseException | None = None

    async def host(task_status: trio.TaskStatus[trio.Nursery]) -> None:
        with trio.CancelScope(shield=True):  # bounded by the block's duty to end its tasks
            async with open_lone_nursery() as sheltered:
                task_status.started(sheltered)
                try:
                    await block_ended.wait()
                finally:
                    block_scope.cancel()  # now: the other tasks may be slow to end

    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        async with open_lone_nursery() as outer:
            try:
                outer.cancel_scope.shield = True  # a cancelled start() would wait for the host
                sheltered = await outer.start(host)
                outer.cancel_scope.shield = False
                assert isinstance(sheltered, trio.Nursery)
                with block_scope:
                    yield sheltered
            except BaseException as error:  # noqa: ASYNC103 - raised again below
                block_error = error
            outer.cancel_scope.shield = True
            block_ended.set()
    except BaseException as task_error:
        if (block_failure := without_cancelled(block_error)) is None:
            raise
        both = [block_failure, task_error]
        raise BaseExceptionGroup("The block and a task failed", both) from None  # noqa: ASYNC104
    if block_error is not None:
        raise block_error
