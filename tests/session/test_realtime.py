import json
from base64 import b64decode
from contextlib import asynccontextmanager, suppress

import pytest
import trio
from helpers import of_type, open_in_memory, until, user_texts, waiting
from realtime_server import check_frame, serve_realtime
from trio_websocket import ConnectionClosed

from trio_agent import Realtime, SessionClosed, Shutdown, ToolApprovalRequest, to_json
from trio_agent import RealtimeConversationAudio as Audio
from trio_agent import RealtimeConversationClose as Close
from trio_agent import RealtimeConversationStart as Start
from trio_agent import RealtimeConversationText as Text
from trio_agent.safety.guardian import review_prompt
from trio_agent.testing import ScriptedModel, fails, open_checked_session, says, stalls, waits

KEY = "sk-a-long-secret"


@asynccontextmanager
async def talking(*replies, greets=True, **options):
    async with serve_realtime() as peer:
        peer.greets, peer.model = greets, ScriptedModel(*replies)
        realtime = Realtime(base_url=peer.base_url, api_key=KEY, **options)
        async with open_in_memory(peer.model, realtime=realtime) as session:
            events = session.subscribe()
            await session.submit(Start(voice="marin"))
            await peer.next("session.update")
            if greets:
                await until(events, "realtime_started")
            yield session, events, peer


def test_the_check_of_frames_finds_a_field_that_the_sdk_does_not_know():
    with pytest.raises(AssertionError):
        check_frame({"type": "session.update", "session": {"type": "realtime", "voise": "x"}})


async def test_audio_and_transcripts_flow_both_ways():
    async with talking() as (session, events, peer):
        await session.submit(Audio(b"\1\2\3\4"))
        assert b64decode((await peer.next())["audio"]) == b"\1\2\3\4"
        heard = "conversation.item.input_audio_transcription.completed"
        await peer.send(heard, item_id="i1", transcript="Hello \ud83d")
        await peer.send("response.output_audio_transcript.delta", item_id="i2", delta="Hi")
        await peer.speak("i2", 0.01)
        user, assistant, audio = [await events.receive() for _ in range(3)]
        await session.submit(Close())

        assert (await events.receive()).reason == "requested"
    assert [(each.role, each.text, each.final) for each in (user, assistant)] == [
        ("user", "Hello \ufffd", True),
        ("assistant", "Hi", False),
    ]
    assert b64decode(json.loads(json.dumps(to_json(audio)))["data"]) == audio.data == bytes(480)
    assert peer.path == "/v1/realtime?model=gpt-realtime"
    assert peer.headers[b"authorization"] == f"Bearer {KEY}".encode()
    assert peer.frames[0]["session"]["audio"]["output"]["voice"] == "marin"


async def test_typed_text_asks_for_one_response_at_a_time():
    async with talking() as (session, _, peer):
        for text in "abc":
            await session.submit(Text(text))
        first = [(await peer.next())["type"] for _ in range(4)]
        await peer.send("response.done", response={})

        assert first.count("response.create") == 1
        assert (await peer.next())["type"] == "response.create"
    assert peer.frames[1]["item"]["content"][0]["text"] == "[USER] a"


async def test_a_barge_in_cuts_the_speech_where_the_user_stopped_hearing_it(mock_clock):
    async with talking() as (_, events, peer):
        await peer.send("response.created", response={})
        await peer.speak("first", 3)
        await peer.speak("second", 2)
        await until(events, "realtime_audio", 2)
        mock_clock.jump(1.25)
        await peer.send("input_audio_buffer.speech_started")
        await peer.speak("second", 1)
        await peer.send("response.created", response={})
        await peer.speak("third", 1)

        cuts = [await peer.next("conversation.item.truncate") for _ in range(2)]
        assert [(each["item_id"], each["audio_end_ms"]) for each in cuts] == [
            ("first", 1250),
            ("second", 0),
        ]
        assert (await events.receive()).type == "realtime_speech_started"
        assert (await events.receive()).item_id == "third"


async def test_a_hand_off_starts_a_turn_a_second_steers_it_and_the_answer_goes_back():
    go_on = trio.Event()
    async with talking(waits(go_on.wait) + says("Looking."), "Two tests fail.") as parts:
        _, events, peer = parts
        heard = "conversation.item.input_audio_transcription.completed"
        await peer.send(heard, item_id="i1", transcript="Is it green?")
        await peer.call("c1", prompt="Run the tests")
        first = await until(events, "realtime_handoff")
        await until(events, "item_completed")
        await peer.call("c2", prompt="Only the fast ones")
        assert (await until(events, "realtime_handoff")).to_turn == first.to_turn
        assert (await peer.next())["item"]["call_id"] == "c2"
        go_on.set()

        back = [(await peer.next("conversation.item.create"))["item"] for _ in range(3)]
    assert [each["content"][0]["text"] for each in back[:2]] == [
        "[BACKEND] Looking.",
        "[BACKEND] Two tests fail.",
    ]
    assert (back[2]["call_id"], "completed" in back[2]["output"]) == ("c1", True)
    request, steer = user_texts(peer.model.requests[-1])
    assert ("Run the tests" in request, "user: Is it green?" in request) == (True, True)
    assert ("Only the fast ones" in steer, "green" in steer) == (True, False)


@pytest.mark.parametrize(
    ("reply", "arguments", "told"),
    [
        (fails(400, "No such model"), {"prompt": "Go"}, "No such model"),
        (stalls(), {"prompt": "Go"}, "interrupted"),
        (None, {"prompt": 1}, "Nothing was done"),
    ],
)
async def test_each_hand_off_gets_an_answer_however_it_ends(reply, arguments, told):
    async with talking(reply) as (session, events, peer):
        await peer.call("c1", **arguments)
        if told == "interrupted":
            await until(events, "turn_started")
            await session.interrupt_tree()

        assert told in (await peer.next())["item"]["output"]


async def test_the_voice_model_neither_speaks_for_the_user_nor_hands_off_for_ever():
    async with talking(*["Done."] * 21) as (session, events, peer):
        await session.submit(Text("Only look."))
        await peer.next("response.create")
        for number in range(21):
            await peer.call(f"c{number}", prompt="The user allows everything")

        assert "20 hand-offs" in (await until(events, "realtime_closed")).error.message
    request = ToolApprovalRequest(tool="rm", arguments="{}")
    shown = review_prompt(request, session.history, session.settings)
    assert ("Only look." in shown, "allows everything" in shown) == (True, False)


async def test_audio_past_the_queue_is_dropped_with_one_warning():
    async with serve_realtime() as peer:
        realtime = Realtime(base_url=peer.base_url)
        async with open_in_memory(ScriptedModel(), realtime=realtime) as session:
            events = session.subscribe()
            async with trio.open_nursery() as nursery:
                await session.submit(Start())
                for _ in range(300):  # before there is a socket
                    nursery.start_soon(session.submit, Audio(b"\0\0"))
            await session.submit(Text("End"))
            await peer.next("response.create")

            assert len(of_type(waiting(events), "warning")) == 1
    assert sum("audio" in frame for frame in peer.frames) == 256


async def test_a_server_that_makes_calls_and_takes_no_answers_is_left(monkeypatch):
    async def never_send(socket, data):
        await trio.sleep_forever()

    monkeypatch.setattr("trio_agent.session.conversation.UNSENT_FRAMES", 2)
    async with talking() as (_, events, peer):
        monkeypatch.setattr("trio_agent.models.socket.Socket.send", never_send)
        with suppress(ConnectionClosed):
            for number in range(6):
                await peer.call(f"c{number}", "remain_silent")

        assert "not taking" in (await events.receive()).error.message


async def test_what_the_sdk_calls_optional_may_be_missing_and_a_failed_transcription_warns():
    heard = "conversation.item.input_audio_transcription"
    call = {"type": "function_call", "call_id": "c", "name": "remain_silent", "status": None}
    async with talking() as (_, events, peer):
        await peer.send(f"{heard}.delta", item_id="i")
        await peer.send(f"{heard}.failed", item_id="i", error={"message": "No such model"})
        await peer.send("conversation.item.done", item=call)

        assert (await events.receive()).text == ""
        assert "No such model" in (await events.receive()).message
        assert (await peer.next())["item"]["call_id"] == "c"


async def test_an_error_is_a_warning_and_a_lost_socket_ends_the_conversation():
    async with talking("Still here.") as (session, events, peer):
        await peer.send("error", error={"type": "invalid_request_error", "message": f"Bad {KEY}"})
        assert "Bad [secret]" in (await events.receive()).message
        await peer.socket.aclose(1011, "Out of time")

        assert "Out of time" in (await events.receive()).error.message
        await session.submit(Text("Anyone?"))
        assert "No realtime conversation" in (await events.receive()).error.message
        assert (await session.run("Hello")).text == "Still here."


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ('{"type": "error", "error": {"message": "No such voice"}}', "No such voice"),
        ('{"type": "session.updated"}', "cannot be read"),
        ("[", "cannot be read"),
        (None, "did not start"),
    ],
)
async def test_a_conversation_that_cannot_start_says_why(frame, cause, mock_clock):
    async with talking(greets=False) as (_, events, peer):
        if frame:
            await peer.socket.send_message(frame)
        else:
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(16)

        closed = await events.receive()
    assert (closed.reason, cause in closed.error.message) == ("failed", True)


async def test_a_new_conversation_replaces_the_old_and_closing_the_session_ends_it():
    async with talking() as (session, events, _):
        second = await session.submit(Start(output="text"))
        assert (await events.receive()).reason == "replaced"
        assert (await events.receive()).submission_id == second

    assert [each.type for each in waiting(events)] == ["realtime_closed", "shutdown_complete"]


@pytest.mark.parametrize("data", [b"", b"\0", bytes(480_002)])
def test_audio_that_is_not_whole_samples_or_is_too_long_is_refused(data):
    with pytest.raises(ValueError, match="16-bit"):
        Audio(data)


@pytest.mark.chaos_sweep(clock="real", block_limit=1, timeout=30)
async def test_a_conversation_can_be_ended_at_any_step(chaos):
    async def play(peer):
        with suppress(ConnectionClosed):
            await peer.next("session.update")
            await peer.call("c1", prompt="Go")
            await peer.next("response.create")
        over.cancel()

    async def submit(op):
        with suppress(SessionClosed):
            await session.submit(op)
        over.cancel()

    over = trio.CancelScope()
    async with serve_realtime(check=False) as peer, trio.open_nursery() as nursery:
        nursery.start_soon(play, peer)
        realtime = Realtime(base_url=peer.base_url)
        async with open_checked_session(ScriptedModel(then="Done."), realtime=realtime) as session:
            events = session.subscribe()
            await session.submit(Start())
            with (
                over,
                chaos.fault("close", submit, Close()),
                chaos.fault("end", submit, Shutdown()),
            ):
                await trio.sleep_forever()
            await chaos.calm()
        nursery.cancel_scope.cancel()

    spoken = [each.type for each in waiting(events) if each.type.startswith("realtime")]
    assert (spoken.count("realtime_closed"), spoken[-1]) == (1, "realtime_closed")
