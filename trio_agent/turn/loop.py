"""The turn loop."""

from nurseries import StopToken

from ..protocol.errors import ContextWindowExceeded
from .compaction import Compactor
from .hooks import TurnHooks
from .intake import Intake
from .sampler import Sampler
from .step import Steps


async def run_turn(
    steps: Steps,
    sampler: Sampler,
    intake: Intake,
    compactor: Compactor,
    hooks: TurnHooks,
    token: StopToken,
) -> None:
    """Sample until nothing is left to follow up. The task owns the ending."""
    while step := steps.capture():
        try:
            needs_follow_up = await sampler.sample(step)
        except ContextWindowExceeded:
            if await compactor.after_an_overflow():  # noqa: ASYNC120 - an interrupt wins
                continue
            raise
        steered = await intake.admit()
        if token.requested or (
            not (needs_follow_up or steered) and await hooks.lets_the_turn_end()
        ):
            return
        await compactor.before_a_follow_up()
