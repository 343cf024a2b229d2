"""`trio-agent quickstart`: a real model's first turns."""

import time

from .. import Session, TurnResult, open_session, tool
from .config import Config
from .console import STDOUT, Console
from .models import open_model
from .setup import settings_for
from .text_view import TextView

WITH_A_TOOL = "What is 1234 times 5678?"
LONG = "Tell me a long story about a lighthouse keeper."
AFTERWARDS = "What is 111 times 222?"
DELTAS_BEFORE_THE_INTERRUPT = 20


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


async def show_first_turns(console: Console, *, config: Config, prompt: str | None) -> int:
    settings = settings_for(config, "")
    async with (
        open_model(config) as (model, facts),
        open_session(model, tools=[multiply], settings=settings, model_facts=facts) as session,
    ):
        console.line(f"model {model.name}, thread {session.id}", STDOUT)
        for text in [prompt] if prompt else [WITH_A_TOOL, LONG, AFTERWARDS]:
            result = await _show_turn(console, session, text, interrupt=text is LONG)
            if result.error is not None:
                return 1
    return 0


async def _show_turn(
    console: Console, session: Session, prompt: str, *, interrupt: bool
) -> TurnResult:
    view = TextView(console, answers=STDOUT, progress=STDOUT)
    console.line(f"\n> {prompt}", STDOUT)
    turn = await session.start_turn(prompt)
    deltas, latency = 0, None
    async for event in turn:
        view.show(event)
        deltas += event.type == "text_delta"
        if interrupt and latency is None and deltas == DELTAS_BEFORE_THE_INTERRUPT:
            asked = time.perf_counter()
            await turn.interrupt()
            latency = time.perf_counter() - asked
    result = await turn.result()
    if result.status == "interrupted" and latency is not None:
        console.line(f"Stopped and stored in {latency * 1000:.1f} ms, with its text kept.", STDOUT)
    return result
