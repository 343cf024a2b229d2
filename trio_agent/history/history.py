"""The state that a thread's records add up to."""

from collections.abc import Sequence

import attrs

from ..protocol.errors import InvalidInput, ThreadUnreadable
from ..protocol.events import (
    Compacted,
    RolledBack,
    TurnAborted,
    TurnComplete,
    TurnDiff,
    TurnStarted,
)
from ..protocol.items import (
    AgentMessage,
    Compaction,
    Item,
    Mail,
    Notice,
    Reasoning,
    ToolCall,
    ToolOutput,
    UserMessage,
)
from ..protocol.records import (
    AgentJoined,
    AgentSpawned,
    MailQueued,
    Record,
    StepEnded,
    TokensUsed,
)
from ..protocol.text import shorten
from ..protocol.usage import Usage
from .tokens import estimate

HOUSEKEEPING = ("compact", "rollback")
"""The kinds of turn that are no part of the conversation."""
IMAGES_DROPPED = Notice(
    kind="images_dropped",
    text=(
        "<images_dropped>\nThe server refused a request with images, so they are left out.\n"
        "</images_dropped>"
    ),
)


class History:
    """Folds records into items, the same way for a live session and for a resumed one.

    Tool outputs are stored as they finish. Here they take their place at the end of their
    step, in the order of the calls, so a prompt never depends on which tool was faster.
    """

    def __init__(self, *, output_chars: int) -> None:
        self._output_chars = output_chars
        self._turns: list[tuple[str, str]] = []
        self._step_calls: list[ToolCall] = []
        self._step_outputs: dict[str, ToolOutput] = {}
        self._unused_reasoning: list[Reasoning] = []
        self.call_ids: set[str] = set()
        self.usage = Usage()
        self.responses = 0
        self.open_turn: TurnStarted | None = None
        self.mail: dict[str, Mail] = {}
        """What has arrived and is not yet an item, by its id."""
        self.agents: dict[str, AgentSpawned] = {}
        self.latest_turn: TurnStarted | None = None
        self.after_rollback: History | None = None
        """What the next `RolledBack` record turns this into."""
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._items: list[Item] = []
        self._prompt: list[Item] = []
        self.has_images = False
        self.latest_notices: dict[str, Notice] = {}
        self.tokens = 0
        """The server's last count of the prompt, and an estimate for what came after."""
        self.uncounted_reasoning = 0
        """An estimate for the encrypted reasoning of earlier turns, which that count may lack."""
        self._reasoning_of_this_turn = 0
        self._earlier_reasoning = 0
        self.first_report: int | None = None
        """Its first count since the last compaction."""
        self.last_model: str | None = None
        """The model that answered last, unless a summary that any model can read came after."""

    @property
    def items(self) -> tuple[Item, ...]:
        return (*self._items, *self._finished_outputs())

    @property
    def unanswered_calls(self) -> list[ToolCall]:
        return [call for call in self._step_calls if call.id not in self._step_outputs]

    def for_prompt(self, *, images: bool = True) -> tuple[Item, ...]:
        """The items to send. Each result extends the one before it, which keeps caches warm."""
        return tuple(self.prompt_log(images=images))

    def prompt_log(self, *, images: bool) -> Sequence[Item]:
        """The same without a copy. The list only ever grows: a rewrite makes a new one."""
        if not self.has_images or images:
            return self._prompt
        return [*map(without_images, self._prompt)]

    def last_turns(self, count: int) -> tuple[str, ...]:
        """The ids of that many turns of the conversation, and of the compactions since."""
        starts = [n for n, (_, kind) in enumerate(self._turns) if kind not in HOUSEKEEPING]
        if count > len(starts):
            raise InvalidInput(f"Cannot roll back {count} turns: the thread has {len(starts)}.")
        return tuple(id for id, kind in self._turns[starts[-count] :] if kind != "rollback")

    def drop_encrypted_reasoning(self) -> bool:
        """Leave it out of later prompts. Return whether there was any."""
        before = len(self._prompt)
        self._prompt = [
            item
            for item in self._prompt
            if not (isinstance(item, Reasoning) and item.encrypted_content)
        ]
        self.uncounted_reasoning = self._earlier_reasoning = self._reasoning_of_this_turn = 0
        return len(self._prompt) < before

    def apply(self, record: Record) -> None:
        match record:
            case Reasoning():
                self._items.append(record)
                if record.encrypted_content or record.content:  # a summary alone is refused
                    self._unused_reasoning.append(record)
            case AgentMessage():
                self._items.append(record)
                if record.text:
                    self._send_with_reasoning(record)
            case ToolCall():
                self._items.append(record)
                self._send_with_reasoning(record)
                self._step_calls.append(record)
                self.call_ids.add(record.id)
            case ToolOutput():
                self._step_outputs[record.call_id] = record
            case TokensUsed():
                self._count(record)
            case StepEnded():
                self._end_step()
                self.responses += 1
                self.last_model = self.open_turn.model if self.open_turn else None
            case TurnStarted():
                self.open_turn = self.latest_turn = record
                self._turns.append((record.turn_id, record.kind))
            case TurnComplete() | TurnAborted():
                self._end_step()
                self.open_turn = None
            case Compacted():
                self._compact(record)
            case RolledBack():
                if self.after_rollback is not None:
                    vars(self).update(vars(self.after_rollback), mail=self.mail, agents=self.agents)
            case MailQueued(mail):
                self.mail[mail.id] = mail
            case AgentSpawned():
                self.agents[record.path] = record
            case TurnDiff() | AgentJoined():
                pass
            case _:
                self._end_step()
                self._add(record)

    def _add(self, item: Item) -> None:
        self._items.append(item)
        if not (isinstance(item, UserMessage) and item.withheld):
            self._send(item)
        if isinstance(item, Mail):
            self.mail.pop(item.id, None)
        elif isinstance(item, Notice):
            self.latest_notices[item.kind] = item
            if item.kind == IMAGES_DROPPED.kind:
                self._prompt, self.has_images = [*map(without_images, self._prompt)], False

    def _send(self, item: Item) -> None:
        self._prompt.append(item)
        self.tokens += (tokens := estimate(item))
        if isinstance(item, Reasoning) and not item.content:
            self._reasoning_of_this_turn += tokens
        elif isinstance(item, UserMessage):
            self._earlier_reasoning += self._reasoning_of_this_turn
            self._reasoning_of_this_turn = 0
        self.has_images |= isinstance(item, UserMessage | ToolOutput) and bool(item.images)

    def _send_with_reasoning(self, item: Item) -> None:
        # Servers refuse reasoning that is not followed by what it led to.
        for each in (*self._unused_reasoning, item):
            self._send(each)
        self._unused_reasoning.clear()

    def _count(self, record: TokensUsed) -> None:
        self.usage += record.usage
        if record.of_thread and record.usage.input_tokens:
            self.tokens = record.usage.total_tokens
            self.uncounted_reasoning = self._earlier_reasoning
            self.first_report = self.first_report or self.tokens

    def _compact(self, record: Compacted) -> None:
        if not all(0 <= n < len(self._items) for n in record.kept):
            raise ThreadUnreadable(
                "A compaction keeps an item that the thread lacks. Earlier records are missing."
            )
        kept = [self._items[n] for n in record.kept]
        latest = next((item for item in reversed(kept) if isinstance(item, UserMessage)), None)
        if IMAGES_DROPPED.kind in self.latest_notices and not self.has_images:
            latest = None
        self._start_afresh()
        for item in (*kept, *record.added):
            self._add(item if item is latest else without_images(item))
        if any(isinstance(item, Compaction) for item in record.added):
            self.last_model = record.model

    def _finished_outputs(self) -> list[ToolOutput]:
        outputs = self._step_outputs
        return [outputs[call.id] for call in self._step_calls if call.id in outputs]

    def _end_step(self) -> None:
        for output in self._finished_outputs():
            self._items.append(output)
            text = shorten(output.text, self._output_chars)
            self._send(output if text is output.text else attrs.evolve(output, text=text))
        self._step_calls = self.unanswered_calls
        self._step_outputs.clear()
        self._unused_reasoning.clear()


def without_images(item: Item) -> Item:
    if isinstance(item, UserMessage | ToolOutput) and item.images:
        return attrs.evolve(item, text=f"{item.text}\n[An image is left out here.]", images=())
    return item
