"""One step: a request, its retries and its tool calls."""

from collections.abc import Awaitable, Callable, Sequence

import attrs
import trio

from nurseries import StopToken

from ..history import IMAGES_DROPPED, STREAM_CUT, History
from ..models import Connection, RetryPolicy
from ..models.routing import Route
from ..models.snapshot import Snapshot
from ..protocol.errors import BadRequest, ReasoningRejected, StreamFailed
from ..protocol.items import Item
from .backoff import Backoff
from .calls import Calls
from .desk import Desk
from .hooks import TurnHooks
from .response import Response
from .step import Step
from .transcript import Transcript

REASONING_COUNTED = "reasoning_counted"
"""A key in a turn's data, so each turn starts without it: the server counts earlier reasoning."""


@attrs.frozen(kw_only=True)
class Sampler:
    _connection: Connection
    _retry: RetryPolicy
    _history: History
    _transcript: Transcript
    _token: StopToken
    _desk: Desk
    _hooks: TurnHooks
    _flush: Callable[[], Awaitable[object]]
    _nursery: trio.Nursery

    async def sample(self, step: Step) -> bool:
        """Return, with every tool output recorded, whether the response needs a follow-up.

        An interrupt ends the stream and any backoff at once, and this returns when the tools do.
        """
        transcript = self._transcript
        calls = Calls(
            step,
            transcript,
            self._token,
            self._desk,
            self._hooks,
            self._history.call_ids,
            self._flush,
            self._nursery,
        )
        backoff = Backoff(self._retry, transcript, self._token)
        while not self._token.requested:
            outcome, cut_a_message = await self._attempt(step, calls)
            if isinstance(outcome, Response):
                return outcome.needs_follow_up
            if self._token.requested:
                break
            if isinstance(outcome, ReasoningRejected) and self._history.drop_encrypted_reasoning():
                transcript.warn(f"{outcome} The request is sent again without it.")
                continue
            if self._history.has_images and _may_be_about_an_image(outcome):
                transcript.add(IMAGES_DROPPED)  # or every later request would fail too
            if not isinstance(outcome, StreamFailed):
                raise outcome
            await backoff.wait_after(outcome, Route(self._connection, step.prompt(())))
            # Or the model would carry on, and the answer would lack its start.
            if cut_a_message and not self._token.requested:
                transcript.add(STREAM_CUT)
        return False

    async def _attempt(self, step: Step, calls: Calls) -> tuple[Response | Exception, bool]:
        """Send the request once. A failure is returned, so that it cancels no running tool."""
        items = items_to_send(self._history, images=step.turn.facts.images)
        prompt = step.prompt(items)
        response = Response(self._transcript, self._history, calls.start)
        outcome: Response | Exception = response
        try:
            with self._token.move_on_at_stop():
                await self._connection.stream(prompt, response.on_event)
                if not response.completed:
                    raise StreamFailed("The stream ended before the response was complete.")
        except StreamFailed as error:
            outcome = response if response.completed else error
        except Exception as error:
            outcome = error
        cut_a_message = self._transcript.cut_drafts()
        await calls.wait()
        self._transcript.end_step()
        if response.reasoning_counted:
            step.turn.data[REASONING_COUNTED] = True
        return outcome, cut_a_message


def items_to_send(history: History, *, images: bool) -> Sequence[Item]:
    """Not a copy, which would make each step cost more than the last."""
    return Snapshot(history.prompt_log(images=images))


def _may_be_about_an_image(error: Exception) -> bool:
    return isinstance(error, BadRequest) or "image" in str(error).lower()
