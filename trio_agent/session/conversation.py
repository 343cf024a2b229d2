"""A spoken conversation beside the thread, which hands its requests to turns."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import attrs
import orjson
import trio

from nurseries import Lagged, Subscription, open_lone_nursery

from ..models.realtime import Realtime
from ..models.realtime_wire import Dialogue, Json, audio_frame, opening_frame
from ..protocol.errors import AgentError, InvalidInput, LimitReached, StreamFailed
from ..protocol.events import (
    Emit,
    Event,
    ItemCompleted,
    RealtimeClosed,
    RealtimeEvent,
    RealtimeHandoff,
    RealtimeSpeechStarted,
    RealtimeTranscript,
    WarningEvent,
)
from ..protocol.items import AgentMessage
from ..protocol.ops import RealtimeConversationStart
from ..protocol.text import shorten
from .lifecycle import LiveTurn

if TYPE_CHECKING:
    from ..models.socket import Socket

HandOff = Callable[[str, str], LiveTurn]
"""Steers or starts a turn. It takes the input, and the user's own words."""

UNSENT_AUDIO_FRAMES = 256
UNSENT_FRAMES = 1024
"""Of any other kind. Past it, typed text is refused, and at twice that the conversation ends."""
_NOT_TAKING = "The realtime server is not taking what it is sent."
TRANSCRIPT_ENTRIES = 50
HAND_OFFS_IN_A_ROW = 20
"""With no word from the user."""
PASSED_ON_CHARS = 8000
"""Of a transcript on its way to a turn, and of a turn's message on its way back."""


class Conversation:
    """It has exactly one `RealtimeClosed` event, and no event follows that."""

    def __init__(
        self,
        realtime: Realtime,
        start: RealtimeConversationStart,
        submission_id: str,
        publish: Emit,
        steer_or_start: HandOff,
    ) -> None:
        self.closed = False
        self._realtime = realtime
        self._submission_id = submission_id
        self._publish = publish
        self._steer_or_start = steer_or_start
        self._scope = trio.CancelScope()
        self._dialogue = Dialogue(self._queue, self._emit, self._hand_off)
        self._unsent: deque[Json | bytes] = deque([opening_frame(start, realtime.transcription)])
        self._unsent_audio = 0
        self._dropping = False
        self._news = trio.lowlevel.ParkingLot()
        self._transcript: deque[tuple[str, str]] = deque(maxlen=TRANSCRIPT_ENTRIES)
        self._hand_offs = 0
        self._following: LiveTurn | None = None

    def hear(self, data: bytes) -> None:
        if self._unsent_audio < UNSENT_AUDIO_FRAMES:
            self._dropping &= self._unsent_audio > 0
            self._unsent_audio += 1
            self._queue(data)
        elif not self._dropping:
            self._dropping = True
            self._emit(WarningEvent(message="Audio is dropped: the server is not keeping up."))

    def read(self, text: str) -> None:
        if len(self._unsent) - self._unsent_audio >= UNSENT_FRAMES:
            raise LimitReached(_NOT_TAKING)
        self._transcript.append(("user", text))
        self._hand_offs = 0
        self._dialogue.say(f"[USER] {text}")
        self._dialogue.ask_for_a_response()

    def close(
        self, reason: Literal["requested", "replaced", "failed"], error: AgentError | None = None
    ) -> None:
        self._scope.cancel()
        self._emit(RealtimeClosed(reason=reason, error=error))
        self.closed = True

    async def run(self) -> None:
        try:
            with self._scope:
                async with self._realtime.connect() as socket, open_lone_nursery() as self._nursery:
                    self._nursery.start_soon(self._send_all, socket, name="realtime sender")
                    await self._receive_all(socket)
        except AgentError as error:
            self.close("failed", type(error)(self._realtime.redacted(error.message)))

    async def _receive_all(self, socket: Socket) -> None:
        with trio.move_on_after(self._realtime.start_timeout) as starting:
            while not self._dialogue.started:
                self._dialogue.feed(await socket.receive(), trio.current_time())
        if starting.cancelled_caught:
            raise StreamFailed("The realtime server did not start the conversation in time.")
        while True:
            self._dialogue.feed(await socket.receive(), trio.current_time())

    async def _send_all(self, socket: Socket) -> None:
        while True:
            while not self._unsent:
                await self._news.park()
            if isinstance(frame := self._unsent.popleft(), bytes):
                frame, self._unsent_audio = audio_frame(frame), self._unsent_audio - 1
            try:
                await socket.send(orjson.dumps(frame))
            except AgentError:  # the receiver meets it too, after whatever the server said last
                return

    def _queue(self, frame: Json | bytes) -> None:
        self._unsent.append(frame)
        self._news.unpark()
        if len(self._unsent) - self._unsent_audio > 2 * UNSENT_FRAMES:
            self.close("failed", LimitReached(_NOT_TAKING))

    def _emit(self, event: RealtimeEvent | WarningEvent) -> None:
        if self.closed:
            return
        if isinstance(event, RealtimeTranscript) and event.final:
            self._transcript.append((event.role, event.text))
        elif isinstance(event, RealtimeSpeechStarted):
            self._hand_offs = 0
        elif isinstance(event, WarningEvent):
            event = attrs.evolve(event, message=self._realtime.redacted(event.message))
        self._publish(attrs.evolve(event, submission_id=self._submission_id))

    def _hand_off(self, call_id: str, request: str) -> None:
        if self.closed:
            return None
        self._hand_offs += 1
        if self._hand_offs > HAND_OFFS_IN_A_ROW:
            limit = (
                f"The voice model made {HAND_OFFS_IN_A_ROW} hand-offs with no word from the user."
            )
            return self.close("failed", LimitReached(limit))
        said = shorten("\n".join(map(": ".join, self._transcript)), PASSED_ON_CHARS)
        by_the_user = "\n".join(text for role, text in self._transcript if role == "user")
        try:
            turn = self._steer_or_start(
                f"<realtime_delegation>\n<input>{request}</input>\n"
                f"<transcript_delta>{said}</transcript_delta>\n</realtime_delegation>",
                shorten(by_the_user, PASSED_ON_CHARS),
            )
        except AgentError as error:
            return self._finish_call(call_id, f"The agent cannot take this now. {error}")
        self._transcript.clear()
        self._emit(RealtimeHandoff(request=request, to_turn=turn.id))
        if turn is self._following:
            return self._finish_call(call_id, "The agent has added this to its work.")
        self._following = turn
        return self._nursery.start_soon(self._follow, turn, turn.events.subscribe(), call_id)

    async def _follow(self, turn: LiveTurn, events: Subscription[Event], call_id: str) -> None:
        with events:
            try:
                async for event in events:
                    if isinstance(event, ItemCompleted) and isinstance(event.item, AgentMessage):
                        self._dialogue.say(f"[BACKEND] {shorten(event.item.text, PASSED_ON_CHARS)}")
            except Lagged:
                self._dialogue.say("[BACKEND] Some of the agent's messages are missing here.")
        result = await turn.wait()
        outcome = f"failed: {result.error}" if result.error else f"is {result.status}."
        self._finish_call(call_id, f"The agent's work {outcome}")

    def _finish_call(self, call_id: str, output: str) -> None:
        self._dialogue.answer_call(call_id, output)
        self._dialogue.ask_for_a_response()


@attrs.define
class Voice:
    """A session's place for one conversation at a time."""

    _realtime: Realtime | None
    _nursery: trio.Nursery
    _publish: Emit
    _current: Conversation | None = attrs.field(default=None, init=False)

    def start(self, op: RealtimeConversationStart, submission_id: str, hand_off: HandOff) -> None:
        if self._realtime is None:
            raise InvalidInput("This session has no realtime model. Open it with realtime=.")
        self.close("replaced")
        self._current = Conversation(self._realtime, op, submission_id, self._publish, hand_off)
        self._nursery.start_soon(self._current.run, name="realtime")

    @property
    def conversation(self) -> Conversation:
        if self._current is None or self._current.closed:
            raise InvalidInput("No realtime conversation is open.")
        return self._current

    def close(self, reason: Literal["requested", "replaced"]) -> None:
        if self._current is not None:
            self._current.close(reason)
