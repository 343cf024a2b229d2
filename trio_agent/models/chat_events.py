"""The chunks of a Chat Completions stream as model events, in any server's dialect."""

import re

import attrs

from ..protocol.errors import ModelError, StreamFailed
from ..protocol.items import AgentMessage, Reasoning, ToolCall
from ..protocol.text import well_formed
from .base import Completed, ItemAdded, ItemDone, OnEvent, ReasoningChunk, TextChunk
from .decoding import Decoded, Decoder, Json, as_json_text, cut_short, usage_of
from .encoding import is_object
from .failures import classify

_REASONING_FIELDS = ("reasoning_content", "reasoning")  # llama.cpp's; Ollama's and vLLM's
_CUT_SHORT = ("length", "content_filter")
_BROKEN_OFF = ("abort", "error")
_ESCAPE = re.compile(r"(?s)\\.")


@attrs.define
class _Call:
    id: str
    name: str
    pieces: list[str] = attrs.Factory(list)
    _in_string: bool = False
    """Braces in a long string would otherwise each cost a parse of all that came before."""
    _half_escape: str = ""

    def add(self, piece: str) -> None:
        self.pieces.append(piece)
        unescaped = _ESCAPE.sub("", self._half_escape + piece)
        self._half_escape = "\\" if unescaped.endswith("\\") else ""
        self._in_string ^= unescaped.count('"') % 2 == 1

    @property
    def is_whole(self) -> bool:
        closed = self.pieces and self.pieces[-1].rstrip()[-1:] in ("}", "")
        return bool(closed) and not self._in_string and is_object("".join(self.pieces))

    def ends_before(self, id: str, name: str, arguments: str) -> bool:
        """Ollama gives every call the index 0, and some servers give no id, or always one."""
        if name and self.name and (name != self.name or (id and self.id and id != self.id)):
            return True
        return arguments.lstrip().startswith("{") and self.is_whole


class ChatDecoder(Decoder):
    """The finish reason says nothing about calls: servers send "stop" after them too."""

    def __init__(self, on_event: OnEvent) -> None:
        super().__init__(on_event)
        self.finished = False
        """The answer is over, though its usage may be yet to come."""
        self.reasoning_field: str | None = None
        self._id = ""
        self._items = 0
        self._open: type[AgentMessage | Reasoning] | None = None
        self._pieces: list[str] = []
        self._call_at: dict[object, _Call] = {}
        self._waiting_calls: list[_Call] = []
        self._usage: Decoded = []
        self._failure: ModelError | None = None

    def end(self) -> None:
        """The stream is over. Not every server says `[DONE]`."""
        if self.finished and not self.completed:
            self._pass_on(self._at_done())

    def _at_done(self) -> Decoded:
        if self._failure is not None:
            return [*self._usage, self._failure]
        if not (self.finished or self._items or self._call_at):
            return [StreamFailed("The server ended the stream without an answer.")]
        self.completed = True
        return [*self._finish(), *self._usage, Completed(self._id)]

    def _decode(self, event: Json) -> Decoded | None:
        if event.get("error") or event.get("object") == "error":
            self.finished = False
            return [_failure(event.get("error") or event)]
        self._id = str(event.get("id") or self._id)
        # vLLM can repeat a running total in each chunk.
        usage = usage_of(event.get("usage"), "prompt_tokens", "completion_tokens")
        self._usage = usage or self._usage
        choice = (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or choice.get("message") or {}
        decoded = self._take_texts(delta)
        for fragment in delta.get("tool_calls") or ():
            decoded += self._take_call(fragment)
        if reason := choice.get("finish_reason"):
            return decoded + self._take_reason(reason)
        if not (decoded or delta.get("tool_calls")):
            return None
        self.finished = False
        return decoded

    def _take_reason(self, reason: str) -> Decoded:
        self.finished = reason not in _BROKEN_OFF
        if not self.finished:
            return [StreamFailed(f"The server broke off the answer: {reason}.")]
        if reason in _CUT_SHORT:
            self._failure = cut_short(reason)
        return [] if self._failure else self._finish()

    def _take_texts(self, delta: Json) -> Decoded:
        decoded: Decoded = []
        for field in _REASONING_FIELDS:
            if (thought := delta.get(field)) and isinstance(thought, str):
                self.reasoning_field = field
                decoded += self._stream(Reasoning, thought)
                break  # some send the same text in both
        content = delta.get("content") or delta.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part.get("text") or "" for part in content)
        return decoded + self._stream(AgentMessage, content) if content else decoded

    def _stream(self, kind: type[AgentMessage | Reasoning], text: str) -> Decoded:
        decoded: Decoded = []
        if self._open is not kind:
            decoded += self._close_text()
            self._open, self._items = kind, self._items + 1
            decoded.append(ItemAdded(self._item("")))
        self._pieces.append(text)
        id, text = str(self._items), well_formed(text)
        chunk = TextChunk(id, text) if kind is AgentMessage else ReasoningChunk(id, text, "content")
        return [*decoded, chunk]

    def _item(self, text: str) -> AgentMessage | Reasoning:
        if self._open is AgentMessage:
            return AgentMessage(id=str(self._items), text=text)
        return Reasoning(id=str(self._items), content=(text,) if text else ())

    def _close_text(self) -> Decoded:
        if self._open is None:
            return []
        item = self._item("".join(self._pieces))
        self._open, self._pieces = None, []
        return [ItemDone(item)]

    def _take_call(self, fragment: Json) -> Decoded:
        function = fragment.get("function") or {}
        id, name = str(fragment.get("id") or ""), str(function.get("name") or "")
        arguments = "" if (sent := function.get("arguments")) is None else as_json_text(sent)
        decoded = self._close_text()
        call = self._call_at.get(index := fragment.get("index") or 0)
        if call is None or call.ends_before(id, name, arguments):
            # Earlier calls start now, unless their fragments are interleaved with this one's.
            while self._waiting_calls and self._waiting_calls[0].is_whole:
                decoded.append(_done(self._waiting_calls.pop(0)))
            call = self._call_at[index] = _Call(id, name or (call.name if call else ""))
            self._waiting_calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        if arguments:
            call.add(arguments)
        return decoded

    def _finish(self) -> Decoded:
        calls, self._waiting_calls = self._waiting_calls, []
        return [*self._close_text(), *map(_done, calls)]


def _done(call: _Call) -> ItemDone:
    return ItemDone(ToolCall(id=call.id, name=call.name, arguments="".join(call.pieces)))


def _failure(error: object) -> ModelError:
    """llama.cpp and vLLM give the status that the request would have had as the error's code."""
    code = error.get("code") if isinstance(error, dict) else None
    return classify(error, status=code if isinstance(code, int) and 400 <= code < 600 else None)
