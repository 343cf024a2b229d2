"""The frames of the Realtime API: what each means, and what to send back. No I/O."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

import attrs
import orjson

from ..protocol.errors import ModelError
from ..protocol.events import (
    RealtimeAudio,
    RealtimeEvent,
    RealtimeSpeechStarted,
    RealtimeStarted,
    RealtimeTranscript,
    WarningEvent,
)
from ..protocol.items import new_id
from ..protocol.ops import RealtimeConversationStart
from ..protocol.text import well_formed
from .decoding import MISSHAPEN, parse_event, unreadable
from .failures import classify

Json = dict[str, Any]

SAMPLE_RATE = 24_000
BYTES_PER_SECOND = 2 * SAMPLE_RATE
HAND_OFF, STAY_SILENT = "background_agent", "remain_silent"
INSTRUCTIONS = (
    "You are the voice of an agent that works in the background. Talk briefly. For anything that "
    f"needs files, tools or long thought, call {HAND_OFF} with the whole request. Messages that "
    "begin with [BACKEND] come from that agent: give the user their gist, and never call work done "
    f"before they do. When nothing needs saying, call {STAY_SILENT}."
)

_PCM = {"type": "audio/pcm", "rate": SAMPLE_RATE}
_TOOLS = [
    {
        "type": "function",
        "name": HAND_OFF,
        "description": "Give the background agent a request, or more input for the one it is on.",
        "parameters": {
            "type": "object",
            "properties": {"prompt": {"type": "string"}},
            "required": ["prompt"],
        },
    },
    {
        "type": "function",
        "name": STAY_SILENT,
        "description": "Say nothing.",
        "parameters": {"type": "object", "properties": {}},
    },
]
_TRANSCRIPTS: dict[str, tuple[Any, str]] = {
    "conversation.item.input_audio_transcription.delta": ("user", "delta"),
    "conversation.item.input_audio_transcription.completed": ("user", "transcript"),
    "response.output_audio_transcript.delta": ("assistant", "delta"),
    "response.output_audio_transcript.done": ("assistant", "transcript"),
    "response.output_text.delta": ("assistant", "delta"),
    "response.output_text.done": ("assistant", "text"),
}


def opening_frame(start: RealtimeConversationStart, transcription_model: str) -> Json:
    listening = {
        "format": _PCM,
        "transcription": {"model": transcription_model},
        "turn_detection": {
            "type": "server_vad",
            "interrupt_response": True,
            "create_response": True,
            "silence_duration_ms": 500,
        },
    }
    speaking = {"format": _PCM} | ({"voice": start.voice} if start.voice else {})
    session = {
        "type": "realtime",
        "instructions": well_formed(start.instructions or INSTRUCTIONS),
        "output_modalities": [start.output],
        "audio": {"input": listening, "output": speaking},
        "tools": _TOOLS,
    }
    return {"type": "session.update", "session": session}


def audio_frame(data: bytes) -> Json:
    return {"type": "input_audio_buffer.append", "audio": b64encode(data).decode()}


@attrs.define
class _Speech:
    """One item's audio, as a client would play it that begins as soon as it can."""

    seconds: float = 0
    plays_until: float = 0


@attrs.define
class Dialogue:
    _send: Callable[[Json], None]
    _emit: Callable[[RealtimeEvent | WarningEvent], None]
    _hand_off: Callable[[str, str], None]
    """Takes a call's id and its request."""
    started: bool = attrs.field(default=False, init=False)
    _responding: bool = attrs.field(default=False, init=False)
    _response_wanted: bool = attrs.field(default=False, init=False)
    _response_asked_by: str = attrs.field(default="", init=False)
    _speeches: dict[str, _Speech] = attrs.field(factory=dict, init=False)
    _talked_over: bool = attrs.field(default=False, init=False)
    _calls: set[str] = attrs.field(factory=set, init=False)

    def say(self, text: str) -> None:
        content = [{"type": "input_text", "text": well_formed(text)}]
        self._add({"type": "message", "role": "user", "content": content})

    def answer_call(self, call_id: str, output: str) -> None:
        self._add({"type": "function_call_output", "call_id": call_id, "output": output})

    def ask_for_a_response(self) -> None:
        """The server refuses a second one, so this may wait for the end of the first."""
        self._response_wanted = self._responding
        if not self._responding:
            self._responding, self._response_asked_by = True, new_id("event")
            self._send({"type": "response.create", "event_id": self._response_asked_by})

    def feed(self, data: bytes, now: float) -> None:
        """Raises a `ModelError` if the conversation cannot go on."""
        try:
            self._take(parse_event(data), now)
        except MISSHAPEN as error:
            raise ModelError(unreadable(data, error)) from error

    def _take(self, event: Json, now: float) -> None:
        match kind := event.get("type"):
            case "session.updated" if not self.started:
                self.started = True
                self._emit(RealtimeStarted(session_id=_id(event["session"].get("id", ""))))
            case "response.output_audio.delta" if not self._talked_over:
                self._play(_id(event["item_id"]), b64decode(event["delta"]), now)
            case "input_audio_buffer.speech_started":
                self._barge_in(now)
            case "response.created":
                self._responding, self._talked_over = True, False
            case "response.done":
                self._responding = False
                if failure := (event["response"].get("status_details") or {}).get("error"):
                    self._warn(classify(failure))
                if self._response_wanted:
                    self.ask_for_a_response()
            case "conversation.item.input_audio_transcription.failed":
                self._warn(ModelError(f"Speech was not transcribed. {classify(event['error'])}"))
            case "conversation.item.done" | "response.output_item.done":
                self._item_done(event["item"])
            case "error":
                self._complaint(event["error"])
            case str() if kind in _TRANSCRIPTS:
                role, field = _TRANSCRIPTS[kind]
                item_id, final = _id(event["item_id"]), field != "delta"
                text = well_formed(event.get(field) or "")
                self._emit(RealtimeTranscript(item_id=item_id, role=role, text=text, final=final))

    def _play(self, item_id: str, data: bytes, now: float) -> None:
        speeches = self._speeches
        begins = max([now, *(each.plays_until for each in speeches.values())])
        if item_id not in speeches:
            speeches = {id: each for id, each in speeches.items() if each.plays_until > now}
            self._speeches = speeches
        speech, seconds = speeches.setdefault(item_id, _Speech()), len(data) / BYTES_PER_SECOND
        speech.seconds, speech.plays_until = speech.seconds + seconds, begins + seconds
        self._emit(RealtimeAudio(item_id=item_id, data=data))

    def _barge_in(self, now: float) -> None:
        """Tell the server where the user stopped hearing. It sends audio faster than it plays."""
        self._emit(RealtimeSpeechStarted())
        speeches, self._speeches, self._talked_over = self._speeches, {}, self._responding
        for item_id, speech in speeches.items():
            if speech.plays_until > now or self._responding:
                heard = max(0, speech.seconds - max(0, speech.plays_until - now))
                cut = {"item_id": item_id, "content_index": 0, "audio_end_ms": int(heard * 1000)}
                self._send({"type": "conversation.item.truncate", **cut})

    def _item_done(self, item: Json) -> None:
        if item.get("type") != "function_call" or item.get("status") not in ("completed", None):
            return
        if (call_id := _id(item["call_id"])) in self._calls:
            return
        self._calls.add(call_id)
        if item["name"] == STAY_SILENT:
            self.answer_call(call_id, "")
        elif item["name"] == HAND_OFF and (request := _request_in(item["arguments"])):
            self._hand_off(call_id, request)
        else:
            self.answer_call(call_id, f"Nothing was done. Call {HAND_OFF} with a prompt.")

    def _complaint(self, error: Json) -> None:
        if not self.started:
            raise classify(error)
        if error.get("code") == "conversation_already_has_active_response":
            self._responding = self._response_wanted = True
            return
        if error.get("event_id") == self._response_asked_by:
            self._responding = False
        self._warn(classify(error))  # the server closes the socket if it cannot go on

    def _warn(self, error: ModelError) -> None:
        self._emit(WarningEvent(message=f"In the realtime conversation: {error}"))

    def _add(self, item: Json) -> None:
        self._send({"type": "conversation.item.create", "item": item})


def _id(value: object) -> str:
    return well_formed(str(value))


def _request_in(arguments: str) -> str:
    try:
        request = orjson.loads(arguments)["prompt"]
    except LookupError, TypeError, ValueError:
        return ""
    return request.strip() if isinstance(request, str) else ""
