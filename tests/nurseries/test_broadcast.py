"""Broadcast and its subscriptions."""

import operator

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from nurseries import Broadcast, Lagged
from nurseries.broadcast import CHANNEL_SIZE


def publish(bus, values):
    for value in values:
        bus.publish(value)


async def read_into(values, subscription):
    async for value in subscription:
        values.append(value)
    return values


async def test_each_subscriber_gets_what_is_published_after_it_subscribed():
    bus = Broadcast()
    bus.publish("unheard")
    early = bus.subscribe()
    bus.publish(None)
    late = bus.subscribe()
    bus.publish("last")
    bus.close()
    bus.publish("unheard")

    assert await read_into([], early) == [None, "last"]
    assert await read_into([], late) == ["last"]
    assert await read_into([], bus.subscribe()) == []


async def test_a_waiting_reader_is_woken_by_a_value_and_by_the_end():
    bus, values = Broadcast(), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_into, values, bus.subscribe())
        await trio.testing.wait_all_tasks_blocked()
        bus.publish(1)
        await trio.testing.wait_all_tasks_blocked()
        assert values == [1]
        bus.close()


async def test_leaving_the_block_unsubscribes_and_keeps_what_waits():
    bus = Broadcast()
    other = bus.subscribe()
    with bus.subscribe() as subscription:
        bus.publish(1)
    bus.publish(2)
    subscription.close()

    assert await read_into([], subscription) == [1]
    assert [other.receive_nowait(), other.receive_nowait()] == [1, 2]


def test_receive_nowait_tells_an_empty_subscription_from_an_ended_one():
    bus = Broadcast()
    subscription = bus.subscribe()
    with pytest.raises(trio.WouldBlock):
        subscription.receive_nowait()
    bus.close()
    with pytest.raises(trio.EndOfChannel):
        subscription.receive_nowait()


async def test_a_cancelled_receive_loses_nothing():
    bus = Broadcast(limit=4)
    subscription = bus.subscribe()
    publish(bus, range(4))

    for expected in range(4):
        with trio.CancelScope() as scope:
            scope.cancel()
            await subscription.receive()
        with trio.testing.assert_checkpoints():
            assert await subscription.receive() == expected


@pytest.mark.parametrize("cancel_first", [True, False])
async def test_a_value_that_races_with_cancellation_arrives_once(cancel_first):
    bus, values = Broadcast(), []
    subscription = bus.subscribe()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_into, values, subscription)
        await trio.testing.wait_all_tasks_blocked()
        if cancel_first:
            nursery.cancel_scope.cancel()
        bus.publish(1)
        nursery.cancel_scope.cancel()
    bus.close()

    assert await read_into(values, subscription) == [1]


async def test_values_merge_only_for_the_reader_that_is_behind():
    bus = Broadcast(merge=operator.add)
    slow, fast = bus.subscribe(), bus.subscribe()
    for _ in range(CHANNEL_SIZE + 3):
        bus.publish("x")
        assert fast.receive_nowait() == "x"
    bus.close()

    assert await read_into([], slow) == ["x"] * CHANNEL_SIZE + ["xxx"]


@pytest.mark.parametrize("limit", [2, 100, CHANNEL_SIZE, CHANNEL_SIZE + 1])
async def test_merging_spares_a_reader_whatever_the_limit(limit):
    bus = Broadcast(limit=limit, merge=operator.add)
    subscription = bus.subscribe()
    publish(bus, [1] * 2000)
    bus.close()

    assert sum(await read_into([], subscription)) == 2000


@pytest.mark.parametrize("limit", [1, 3, CHANNEL_SIZE * 3])
async def test_past_the_limit_one_reader_gets_all_up_to_the_gap_and_then_lagged(limit):
    bus, values = Broadcast(limit=limit), []
    slow, fast = bus.subscribe(), bus.subscribe()
    for value in range(limit + 2):
        bus.publish(value)
        assert fast.receive_nowait() == value

    with pytest.raises(Lagged, match=f"more than {limit:,} values"):
        await read_into(values, slow)
    bus.publish("after the gap")
    with pytest.raises(Lagged):
        slow.receive_nowait()
    assert values == list(range(limit))


async def test_a_reader_that_stays_exactly_at_the_limit_never_lags():
    limit = CHANNEL_SIZE + 5
    bus = Broadcast(limit=limit)
    subscription = bus.subscribe()
    publish(bus, range(limit))
    for value in range(10):
        assert await subscription.receive() == value
        bus.publish(limit + value)
    bus.close()

    assert await read_into([], subscription) == list(range(10, limit + 10))


@pytest.mark.parametrize("limit", [0, -1])
def test_a_limit_that_holds_nothing_is_refused(limit):
    with pytest.raises(ValueError, match="limit"):
        Broadcast(limit=limit)


def join_text(earlier, later):
    """A value is a list of (serial number, kind) pairs. Only text merges."""
    return earlier + later if earlier[-1][1] == later[0][1] == "text" else None


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    limit=st.integers(1, 8),
    steps=st.lists(st.sampled_from(["text", "mark", "read"]), min_size=10, max_size=60),
)
def test_a_reader_gets_everything_in_order_or_a_prefix_and_lagged(limit, steps):
    bus = Broadcast(limit=limit, merge=join_text)
    subscription = bus.subscribe()
    published, received, furthest_behind = [], [], 0

    def read():
        try:
            value = subscription.receive_nowait()
        except trio.WouldBlock, trio.EndOfChannel:
            assert received == published
            return False
        except Lagged:
            assert len(received) < len(published)
            assert furthest_behind > limit
            return False
        assert len(value) == 1 or all(kind == "text" for _, kind in value)
        received.extend(value)
        assert received == published[: len(received)]
        return True

    for serial, step in enumerate(steps):
        if step == "read":
            read()
        else:
            published.append((serial, step))
            bus.publish([(serial, step)])
            furthest_behind = max(furthest_behind, len(published) - len(received))
    bus.close()

    assert sum(iter(read, False)) <= limit


async def test_a_loop_over_a_backlog_sees_cancellation_and_lets_others_run():
    bus, seen = Broadcast(), []
    subscription = bus.subscribe()
    publish(bus, range(1000))

    async def cancel():
        await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel)
        async for value in subscription:
            seen.append(value)

    assert 0 < len(seen) < 200
    assert subscription.receive_nowait() == len(seen)
