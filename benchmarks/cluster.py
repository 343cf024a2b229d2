"""Measures sessions on Ray workers and PostgreSQL: `python -m benchmarks.cluster`."""

import argparse
import itertools
import json
import logging
import os
import random
import signal
import statistics
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs
import trio

from tests.store.postgres_server import find_programs, run_postgres
from trio_agent import FileStore, NoActiveTurn, Record, Store, TurnResult, open_session, tool
from trio_agent.cluster import Cluster, RemoteSession, open_cluster
from trio_agent.store import PostgresStore, read_all
from trio_agent.testing import Reply, ScriptedModel, calls, pauses, says, stalls

from .isolation import leave_the_network
from .machine import describe_machine

SESSIONS = 16
TURNS_PER_THREAD = 20
"""Then a session makes way for a new one, since the scripted model reads the whole history."""


def scripted(reply: Any) -> ScriptedModel:
    model = ScriptedModel(then=reply)
    model.requests = deque(maxlen=0)  # type: ignore[assignment]
    return model


async def time_interrupts(opener: Callable[..., Any], count: int) -> list[float]:
    """Milliseconds from `interrupt()` to its return, in the middle of a stream."""
    times = []
    while len(times) < count:
        async with opener(scripted(says("Half", stalls()))) as session:
            for _ in range(TURNS_PER_THREAD):
                turn = await session.start_turn("Go")
                async for event in turn:
                    if event.type == "text_delta":
                        break
                await trio.sleep(random.uniform(0.03, 0.04))  # past the store's batch
                began = time.perf_counter()
                await turn.interrupt()
                times.append((time.perf_counter() - began) * 1000)
    return times


async def measure_interrupts(store: Store, count: int) -> None:
    async with open_cluster(workers=1, store=store) as cluster:
        remote = await time_interrupts(cluster.open_session, count)
        local = await time_interrupts(partial(open_session, store=store), count)
    for name, times in (("Local", local), ("Remote", remote)):
        p50, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
        print(f"{name} interrupt: p50 {p50:.2f} ms, p99 {p99:.2f} ms, n = {len(times)}")
    print(f"Added at p50: {statistics.median(remote) - statistics.median(local):.2f} ms")


def call_then_answer(request: dict[str, Any]) -> Reply:
    last = request["input"][-1]
    if last.get("role") == "user":
        return calls("work", label=last["content"][0]["text"])
    return says(*["word "] * 10)


async def turns_per_second(store: Store, workers: int, seconds: float, work_ms: float) -> float:
    @tool
    async def work(label: str) -> str:  # noqa: ASYNC124 - it holds the loop on purpose
        until = time.thread_time() + work_ms / 1000
        while time.thread_time() < until:
            pass
        return label

    async def keep_busy(cluster: Cluster) -> None:
        nonlocal finished
        while True:
            async with cluster.open_session(scripted(call_then_answer), tools=[work]) as session:
                for _ in range(TURNS_PER_THREAD):
                    assert (await session.run("Go")).status == "completed"
                    finished += 1

    finished = 0
    async with open_cluster(workers=workers, store=store) as cluster, trio.open_nursery() as load:
        for _ in range(SESSIONS):
            load.start_soon(keep_busy, cluster)
        await trio.sleep(2)  # for the workers' imports
        finished, began = 0, time.perf_counter()
        await trio.sleep(seconds)
        rate = finished / (time.perf_counter() - began)
        load.cancel_scope.cancel()
    return rate


async def measure_throughput(store: Store, seconds: float) -> None:
    for work_ms in (0, 20):
        one, two = [await turns_per_second(store, workers, seconds, work_ms) for workers in (1, 2)]
        print(
            f"Turns a second, with a tool that takes {work_ms} ms of CPU: {one:.1f} on one worker, "
            f"{two:.1f} on two ({two / one:.2f} times)"
        )


@attrs.define
class Account:
    """What the driver was told of one thread."""

    accepted: list[str] = attrs.Factory(list)
    results: list[TurnResult] = attrs.Factory(list)

    async def take_a_turn(self, session: RemoteSession, label: str) -> None:
        turn = await session.start_turn(label)
        self.accepted.append(label)
        await trio.sleep(random.uniform(0, 0.05))
        with suppress(NoActiveTurn):
            await turn.steer(f"{label}-steer")
            self.accepted.append(f"{label}-steer")
        self.results.append(await turn.result())

    def audit(self, records: list[Record]) -> Counter[str]:
        inputs = Counter(each.text for each in records if each.type == "user_message")
        endings = [each for each in records if each.type in ("turn_complete", "turn_aborted")]
        return Counter(
            {
                **Counter(f"{result.status} turns" for result in self.results),
                "accepted inputs": len(self.accepted),
                "stored calls": sum(each.type == "tool_call" for each in records),
                "LOST endings": sum(result.ending not in endings for result in self.results),
                "LOST inputs": (Counter(self.accepted) - inputs).total(),
                "EXTRA inputs": (inputs - Counter(self.accepted)).total(),
            }
        )


async def measure_kills(store: Store, kills: int, runs: Path) -> bool:
    """Return whether nothing was lost, and no call ran twice or without a record."""

    @tool
    async def work(label: str) -> str:
        with runs.open("a") as file:
            file.write(f"{label}\n")
        await trio.sleep(0.02)
        return label

    def reply(request: dict[str, Any]) -> Reply:
        return pauses(0.01) + call_then_answer(request)

    async def keep_busy(cluster: Cluster) -> None:
        while not enough.is_set():
            account = Account()
            async with cluster.open_session(scripted(reply), tools=[work]) as session:
                for _ in range(TURNS_PER_THREAD):
                    await account.take_a_turn(session, f"input-{next(numbers)}")
            totals.update(account.audit(records := await read_all(store, session.id)))
            calls = (each for each in records if each.type == "tool_call")
            recorded.update(json.loads(call.arguments)["label"] for call in calls)

    totals, numbers, enough = Counter[str](), itertools.count(), trio.Event()
    killed, recorded = set[int](), set[str]()
    async with open_cluster(workers=2, store=store) as cluster, trio.open_nursery() as load:
        for _ in range(SESSIONS):
            load.start_soon(keep_busy, cluster)
        while len(killed) < kills:
            await trio.sleep(random.uniform(0.05, 0.8))
            alive = [each for each in cluster.workers if each.pid not in killed]
            if len(alive) == 2 and (busy := [each.pid for each in alive if each.sessions]):
                killed.add(victim := random.choice(busy))
                os.kill(victim, signal.SIGKILL)
        enough.set()
    ran = Counter(runs.read_text().split())
    totals["REPEATED calls"] = ran.total() - len(ran)
    totals["UNRECORDED calls"] = len(ran.keys() - recorded)
    print(
        f"{kills} kills: " + ", ".join(f"{count} {name}" for name, count in sorted(totals.items()))
    )
    return not totals["failed turns"] and not any(
        count for name, count in totals.items() if name[0].isupper()
    )


async def measure(options: argparse.Namespace, store: Store, folder: Path) -> bool:
    if "interrupts" in options.only:
        await measure_interrupts(store, options.interrupts)
    if "throughput" in options.only:
        await measure_throughput(store, options.seconds)
    return "kills" not in options.only or await measure_kills(store, options.kills, folder / "runs")


def main() -> None:
    parts = ["interrupts", "throughput", "kills"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--store", choices=["postgres", "file"], default="postgres")
    parser.add_argument("--interrupts", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=10, help="of each throughput run")
    parser.add_argument("--kills", type=int, default=100)
    options = parser.parse_args()
    if options.store == "postgres" and find_programs() is None:
        sys.exit("PostgreSQL is not installed. Install it, or pass --store file.")
    if not leave_the_network():
        sys.exit("Ray is only run without a network, and `unshare -rn` does not work here.")
    os.environ["RAY_LOG_TO_DRIVER"] = "0"
    logging.getLogger("trio_agent").setLevel(logging.ERROR)
    print(describe_machine([])["Hardware"])
    with TemporaryDirectory() as folder, ExitStack() as stack:
        store: Store = FileStore(folder)
        if options.store == "postgres":
            store = PostgresStore(stack.enter_context(run_postgres()).conninfo)
        sys.exit(0 if trio.run(measure, options, store, Path(folder)) else 1)


if __name__ == "__main__":
    main()
