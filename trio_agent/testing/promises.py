"""The eight promises, each as a function from the evidence to what breaks it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from .. import (
    AgentMessage,
    ErrorEvent,
    ItemCompleted,
    ItemStarted,
    RawResponseCompleted,
    Reasoning,
    RequestOpened,
    RequestResolved,
    ShellCommand,
    ToolCall,
    ToolOutput,
    ToolProgress,
    TurnComplete,
    TurnStarted,
    UserMessage,
)
from ..protocol.events import Delta, TerminalEvent
from .evidence import Evidence

ALLOWANCE = 0.010
"""Seconds past the grace period."""
UNCUT_CHARS = 100
"""An interrupted call's output may lose its middle, so only this much of its start is compared."""


class PromiseBroken(AssertionError):
    def __init__(self, findings: dict[int, list[str]]) -> None:
        super().__init__(
            "\n".join(
                f"Promise {number} ({PROMISES[number].__name__.replace('_', ' ')}): {finding}"
                for number, found in findings.items()
                for finding in found
            )
        )
        self.findings = findings
        """What was found, by the number of the promise."""


def one_ending(seen: Evidence) -> Iterator[str]:
    for turn_id, events in seen.turns.items():
        starts = sum(isinstance(event, TurnStarted) for event in events)
        endings = sum(isinstance(event, TerminalEvent) for event in events)
        if (starts, endings) != (1, 1):
            yield f"Turn {turn_id} has {starts} starts and {endings} terminal events."
        elif not isinstance(events[0], TurnStarted) or not isinstance(events[-1], TerminalEvent):
            yield f"The events of turn {turn_id} run from {events[0].type} to {events[-1].type}."


def on_time(seen: Evidence) -> Iterator[str]:
    refused = _refused(seen)
    for stop in seen.stops:
        for turn_id in stop.turn_ids.intersection(seen.ended_at):
            taken = seen.ended_at[turn_id] - stop.at
            if taken > seen.grace + ALLOWANCE and stop.submission_id not in refused:
                yield f"Turn {turn_id} ended {taken * 1000:.1f} ms after it was asked to stop."


def nothing_lost(seen: Evidence) -> Iterator[str]:
    yield from _lost_input(seen)
    kept: dict[str, str] = {}
    for item in seen.all_items:
        if isinstance(item, AgentMessage):
            kept[item.id] = item.text
        elif isinstance(item, Reasoning):
            kept[item.id] = "".join((*item.summary, *item.content))
        elif isinstance(item, ShellCommand):
            kept[item.id] = item.output
    outputs = {item.call_id: item for item in seen.all_items if isinstance(item, ToolOutput)}
    streamed: dict[str, list[str]] = defaultdict(list)
    for event in seen.events:
        if isinstance(event, Delta):
            streamed[event.item_id].append(event.text)
    for item_id, pieces in streamed.items():
        text, output = "".join(pieces), outputs.get(item_id)
        if output is None:
            if len(kept.get(item_id, "")) < len(text) and "left out …]" not in kept.get(
                item_id, ""
            ):
                yield f"{text!r} was streamed, and history has {kept.get(item_id)!r}."
        elif output.status == "interrupted" and text[:UNCUT_CHARS] not in output.text:
            yield f"An interrupted call wrote {text!r}, and its output is {output.text!r}."
    for call_id in seen.returned_calls:
        if call_id not in outputs or outputs[call_id].status == "interrupted":
            yield f"The call {call_id} returned a result that is not in history."


def valid_history(seen: Evidence) -> Iterator[str]:
    yield from dict.fromkeys(seen.prompt_problems)
    outputs = Counter(item.call_id for item in seen.history if isinstance(item, ToolOutput))
    for item in seen.history:
        if isinstance(item, ToolCall) and (count := outputs.pop(item.id, 0)) != 1:
            yield f"The call {item.id} has {count} outputs."
    yield from (f"The output for {call_id} has no call." for call_id in outputs)


def stored_first(seen: Evidence) -> Iterator[str]:
    for turn_id in seen.unstored_turns:
        if not seen.warnings(turn_id, "store_failing"):
            yield f"Turn {turn_id} ended before it was stored, with no warning."
    if seen.stored_history != seen.history and not seen.warnings(None, "store_failing"):
        differing = set(seen.history) ^ set(seen.stored_history) or "their order"
        yield f"The stored thread and the one in memory differ in {differing}."


def nothing_left(seen: Evidence) -> Iterator[str]:
    for turn_id, name in seen.outlived:
        if not seen.warnings(turn_id, "straggler"):
            yield f"The {name} outlived turn {turn_id}, with no warning."


def balanced_events(seen: Evidence) -> Iterator[str]:
    for events in seen.turns.values():
        open_items: dict[str, str] = {}
        for event in events:
            if isinstance(event, ItemStarted):
                if event.item.id in open_items:
                    yield f"The {event.item.type} {event.item.id} was started twice."
                open_items[event.item.id] = event.item.type
            elif isinstance(event, ItemCompleted):
                if open_items.pop(event.item.id, None) is None:
                    yield f"The {event.item.type} {event.item.id} was completed while not open."
            elif isinstance(event, RequestOpened):
                open_items[event.request_id] = "request"
            elif isinstance(event, RequestResolved):
                if open_items.pop(event.request_id, None) is None:
                    yield f"The request {event.request_id} was resolved while not open."
            elif isinstance(event, Delta | ToolProgress) and event.item_id not in open_items:
                yield f"A {event.type} came for {event.item_id}, which was not open."
        yield from (f"The {kind} {id} was never completed." for id, kind in open_items.items())


def still_usable(seen: Evidence) -> Iterator[str]:
    if seen.next_turn is None:
        yield "The next turn did not end."
    elif seen.next_turn.status != "completed":
        yield f"The next turn did not complete: {seen.next_turn!r}"


PROMISES: dict[int, Callable[[Evidence], Iterator[str]]] = {
    1: one_ending,
    2: on_time,
    3: nothing_lost,
    4: valid_history,
    5: stored_first,
    6: nothing_left,
    7: balanced_events,
    8: still_usable,
}


def check(seen: Evidence) -> None:
    if findings := {n: found for n, promise in PROMISES.items() if (found := list(promise(seen)))}:
        raise PromiseBroken(findings)


def _refused(seen: Evidence) -> set[str | None]:
    return {
        event.submission_id
        for event in seen.events
        if isinstance(event, ErrorEvent) and event.turn_id is None
    }


def _lost_input(seen: Evidence) -> Iterator[str]:
    messages = [item for item in seen.all_items if isinstance(item, UserMessage)]
    for text in seen.accepted_texts - Counter(message.text for message in messages):
        yield f"The accepted input {text!r} is not in history."
    refused, submitted = _refused(seen), set(seen.submitted_inputs)
    accepted = [each for each in seen.submitted_inputs if each not in refused]
    if (recorded := [message.id for message in messages if message.id in submitted]) != accepted:
        yield f"The inputs {accepted} were accepted, and history has {recorded}."
    ids = {message.id for message in messages} | seen.mail
    for lost in set(seen.submitted_mail) - refused - seen.mail:
        yield f"The mail {lost} was accepted, and is not in the stored thread."
    for event in seen.events:
        if isinstance(event, TurnStarted) and event.kind == "regular" and event.turn_id not in ids:
            yield f"The input of turn {event.turn_id} is not in history."
    for events in seen.turns.values():
        unanswered = None
        for event in events:
            if isinstance(event, ItemCompleted) and isinstance(event.item, UserMessage):
                unanswered = unanswered if event.item.withheld else event.item.text
            elif isinstance(event, RawResponseCompleted):
                unanswered = None
            elif isinstance(event, TurnComplete) and event.error is None and unanswered:
                yield f"Turn {event.turn_id} completed without answering {unanswered!r}."
