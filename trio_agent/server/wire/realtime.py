"""A spoken conversation's events as Codex's notifications, and its audio."""

from base64 import b64decode, b64encode

from ...protocol.events import (
    RealtimeAudio,
    RealtimeClosed,
    RealtimeEvent,
    RealtimeHandoff,
    RealtimeSpeechStarted,
    RealtimeStarted,
    RealtimeTranscript,
)
from ..rpc import Json, RpcError, required

_FORMAT = {"sampleRate": 24_000, "numChannels": 1}


def realtime_notes(event: RealtimeEvent) -> list[tuple[str, Json]]:
    """The methods are under `thread/realtime/`."""
    match event:
        case RealtimeStarted():
            return [("started", {"realtimeSessionId": event.session_id, "version": "v2"})]
        case RealtimeAudio():
            audio = {"data": b64encode(event.data).decode(), "itemId": event.item_id, **_FORMAT}
            return [("outputAudio/delta", {"audio": audio})]
        case RealtimeTranscript(final=True):
            return [("transcript/done", {"role": event.role, "text": event.text})]
        case RealtimeTranscript():
            return [("transcript/delta", {"role": event.role, "delta": event.text})]
        case RealtimeSpeechStarted():
            return [("itemAdded", {"item": {"type": "input_audio_buffer.speech_started"}})]
        case RealtimeHandoff():
            handoff = {"input_transcript": event.request, "turn_id": event.to_turn}
            return [("itemAdded", {"item": {"type": "handoff_request", **handoff}})]
        case RealtimeClosed(error=None):
            return [("closed", {"reason": event.reason})]
        case RealtimeClosed():
            return [("error", {"message": str(event.error)}), ("closed", {"reason": "error"})]


def audio_in(params: Json) -> bytes:
    audio = required(params, "audio", Json)
    if any(required(audio, name, int) != value for name, value in _FORMAT.items()):
        raise RpcError("Audio must be 16-bit PCM, mono, at 24,000 Hz.")
    try:
        return b64decode(required(audio, "data"), validate=True)
    except ValueError as error:
        raise RpcError(f"The audio's data is not Base64: {error}.") from error
