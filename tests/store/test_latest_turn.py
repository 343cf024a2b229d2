"""The latest turn of a thread, found from the end of its file."""

from contextlib import aclosing

import pytest

from trio_agent import FileStore, ThreadNotFound, TurnStarted, UserMessage


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [1, 300_000])
async def test_it_is_found_behind_long_lines_lookalikes_and_a_torn_end(tmp_path, size, line_end):
    store = FileStore(tmp_path)
    turns = [TurnStarted(turn_id=name, model="m" * size, provider=name) for name in "ab"]
    lookalike = UserMessage(id="user", text='\n{"type":"turn_started"}' + "x" * size)
    async with aclosing(await store.create("thread")) as log:
        assert await store.latest_turn("thread") is None
        await log.append([*turns, lookalike])
    path = store.path("thread")
    path.write_bytes(path.read_bytes().replace(b"\n", line_end) + b'{"type":"turn_started","tu')

    assert await store.latest_turn("thread") == turns[1]
    with pytest.raises(ThreadNotFound):
        await store.latest_turn("another")
