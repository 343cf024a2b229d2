"""A spoken conversation beside a thread."""

from typing import Literal

from ... import (
    RealtimeConversationAudio,
    RealtimeConversationClose,
    RealtimeConversationStart,
    RealtimeConversationText,
)
from ..rpc import Json, RpcError, optional, required
from ..wire.realtime import audio_in
from .base import Call, Table

TABLE = Table()


@TABLE.method(
    "thread/realtime/start",
    *("threadId", "outputModality", "prompt", "transport", "version", "voice"),
    experimental=True,
)
def start(call: Call) -> Json:
    params, thread = call.params, call.thread
    if "realtime" not in thread.outfit.models:
        raise RpcError("Realtime is off. Set features.realtime_conversation = true in the config.")
    if optional(params, "transport", Json) not in (None, {"type": "websocket"}):
        raise RpcError("The only realtime transport is websocket.")
    optional(params, "version", Literal["v2"])
    output = required(params, "outputModality", Literal["audio", "text"])
    prompt, voice = optional(params, "prompt"), optional(params, "voice")
    thread.session.submit_now(
        RealtimeConversationStart(instructions=prompt, voice=voice, output=output)
    )
    return {}


@TABLE.method("thread/realtime/appendAudio", "threadId", "audio", experimental=True)
def append_audio(call: Call) -> Json:
    call.thread.session.submit_now(RealtimeConversationAudio(audio_in(call.params)))
    return {}


@TABLE.method("thread/realtime/appendText", "threadId", "text", "role", experimental=True)
def append_text(call: Call) -> Json:
    optional(call.params, "role", Literal["user"])
    call.thread.session.submit_now(RealtimeConversationText(required(call.params, "text")))
    return {}


@TABLE.method("thread/realtime/stop", "threadId", experimental=True)
def stop(call: Call) -> Json:
    call.thread.session.submit_now(RealtimeConversationClose())
    return {}
