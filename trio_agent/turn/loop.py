"""The turn loop."""

from nurseries import StopToken

from .inbox import Inbox
from .sampler import Sampler
from .step import Steps


async def run_turn(steps: Steps, sampler: Sampler, inbox: Inbox, token: StopToken) -> None:
    """Sample until nothing is left to follow up. The task owns the ending."""
    while not token.requested:
        step = await steps.capture(inbox.take_new_text())
        needs_follow_up = await sampler.sample(step)
        if not (needs_follow_up or inbox.pending):
            break
        inbox.admit()
