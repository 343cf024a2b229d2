"""The state that a thread's records add up to."""

import attrs

from ..protocol.events import TurnAborted, TurnComplete, TurnStarted
from ..protocol.items import AgentMessage, Item, Notice, Reasoning, ToolCall, ToolOutput
from ..protocol.records import Record, StepEnded, TokensUsed
from ..protocol.text import shorten
from ..protocol.usage import Usage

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
        self._items: list[Item] = []
        self._prompt: list[Item] = []
        self._unused_reasoning: list[Reasoning] = []
        self._step_calls: list[ToolCall] = []
        self._step_outputs: dict[str, ToolOutput] = {}
        self.call_ids: set[str] = set()
        self.has_images = False
        """Whether the prompt holds any."""
        self.usage = Usage()
        self.open_turn: str | None = None

    @property
    def items(self) -> tuple[Item, ...]:
        return (*self._items, *self._finished_outputs())

    @property
    def unanswered_calls(self) -> list[ToolCall]:
        return [call for call in self._step_calls if call.id not in self._step_outputs]

    def for_prompt(self) -> tuple[Item, ...]:
        """The items to send. Each result extends the one before it, which keeps caches warm."""
        return tuple(self._prompt)

    def drop_encrypted_reasoning(self) -> bool:
        """Leave it out of later prompts. Return whether there was any."""
        before = len(self._prompt)
        self._prompt = [
            item
            for item in self._prompt
            if not (isinstance(item, Reasoning) and item.encrypted_content)
        ]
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
                self.usage += record.usage
            case StepEnded():
                self._end_step()
            case TurnStarted():
                self.open_turn = record.turn_id
            case TurnComplete() | TurnAborted():
                self._end_step()
                self.open_turn = None
            case _:
                self._end_step()
                self._items.append(record)
                self._prompt.append(record)
                if isinstance(record, Notice) and record.kind == IMAGES_DROPPED.kind:
                    self._prompt, self.has_images = [*map(_without_images, self._prompt)], False

    def _send_with_reasoning(self, item: Item) -> None:
        # Servers refuse reasoning that is not followed by what it led to.
        self._prompt += (*self._unused_reasoning, item)
        self._unused_reasoning.clear()

    def _finished_outputs(self) -> list[ToolOutput]:
        outputs = self._step_outputs
        return [outputs[call.id] for call in self._step_calls if call.id in outputs]

    def _end_step(self) -> None:
        for output in self._finished_outputs():
            self._items.append(output)
            self.has_images |= bool(output.images)
            text = shorten(output.text, self._output_chars)
            self._prompt.append(output if text is output.text else attrs.evolve(output, text=text))
        self._step_calls = self.unanswered_calls
        self._step_outputs.clear()
        self._unused_reasoning.clear()


def _without_images(item: Item) -> Item:
    if isinstance(item, ToolOutput) and item.images:
        return attrs.evolve(item, text=f"{item.text}\n[An image is left out here.]", images=())
    return item
