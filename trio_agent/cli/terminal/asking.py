"""Puts a turn's requests to the user: approvals, the model's questions and servers' forms."""

from collections.abc import Sequence
from contextlib import suppress

import attrs
import trio

from ... import (
    Answers,
    ApprovalRequest,
    Decision,
    Denied,
    ElicitationRequest,
    Elicited,
    Question,
    QuestionsRequest,
)
from ...protocol.requests import Answer, Request, refusal_of
from .blocks import Block, error, exact, heading, line
from .dialogs import Choice, Dialog
from .forms import Field, fields_in
from .requests import approval_choices, approval_details, question
from .ui import Ui


class _BackedOut(Exception):
    """Esc, which has also interrupted the turn."""


@attrs.frozen
class Asking:
    _ui: Ui
    _agent: str
    _folder: str

    async def answer(self, request: Request) -> Answer:
        await trio.lowlevel.checkpoint()
        with suppress(_BackedOut):
            if isinstance(request, ApprovalRequest):
                return await self._approve(request)
            if isinstance(request, QuestionsRequest):
                return Answers({each.id: [await self._reply(each)] for each in request.questions})
            if isinstance(request, ElicitationRequest):
                return await self._elicit(request)
        return refusal_of(request, "The user gave no answer.")

    async def _approve(self, request: ApprovalRequest) -> Decision:
        choices = approval_choices(request)
        details = approval_details(request, self._agent, self._folder)
        decision = list(choices.values())[await self._choose(details, list(choices))]
        if isinstance(decision, Denied):
            reason = await self._type_in((question("What should the model do instead?"),))
            return Denied(reason) if reason else "denied"
        return decision

    async def _reply(self, asked: Question) -> str:
        details = (question(asked.question, self._agent),)
        choices = [Choice(each.label, each.description) for each in asked.options]
        if choices:
            place = await self._choose(details, [*choices, Choice("Something else")])
            if place < len(choices):
                return choices[place].label
        return await self._type_in(details)

    async def _elicit(self, request: ElicitationRequest) -> Elicited:
        fields = fields_in(request.schema or {})
        details: tuple[Block, ...] = (
            question(f"The MCP server {request.server} needs you.", self._agent),
            heading(exact(request.message, lines=True), mark="  "),
            *([line((exact(request.url), "cyan"))] if request.url else []),
        )
        agree = "I have been there" if request.url else "Fill in its form" if fields else "Accept"
        if await self._choose(details, [Choice(agree, key="y"), Choice("Decline", key="n")]):
            return Elicited("decline")
        values = {each.name: await self._fill_in(each) for each in fields}
        content = {name: value for name, value in values.items() if value is not None}
        return Elicited("accept", None if request.url else content)

    async def _fill_in(self, field: Field) -> object:
        details = (question(field.title, self._agent), line((field.hint, "dim")))
        if options := field.options:
            choices = [Choice(label) for label, _ in options]
            return options[await self._choose(details, choices)][1]
        problem: tuple[Block, ...] = ()
        while True:
            try:
                return field.parse(await self._type_in(details + problem))
            except ValueError as mistake:
                problem = (error(str(mistake)),)

    async def _choose(self, details: tuple[Block, ...], choices: Sequence[Choice]) -> int:
        if (place := await self._ui.choose(Dialog(details, choices, of_a_turn=True))) is None:
            raise _BackedOut
        return place

    async def _type_in(self, details: tuple[Block, ...]) -> str:
        if (text := await self._ui.type_in(Dialog(details, of_a_turn=True))) is None:
            raise _BackedOut
        return text.strip()
