"""Hands a task the narrow things that it works with."""

from collections.abc import Callable

import trio

from nurseries import StopToken

from ..tasks import TaskContext
from ..turn import Desk, Inbox, Sampler, Step, Steps, Transcript, TurnContext
from ..turn.compaction import Compactor
from ..turn.hooks import TurnHooks
from ..turn.intake import Intake
from ..turn.summaries import Summariser
from .services import Services


class TurnParts:
    """Those that exist from the moment a turn is accepted."""

    def __init__(
        self,
        services: Services,
        turn: TurnContext,
        transcript: Transcript,
        token: StopToken,
        interrupt: Callable[[], None],
    ) -> None:
        self._services = services
        self._turn = turn
        self._transcript = transcript
        self._token = token
        self.inbox = Inbox(transcript, services.mailbox, turn.limits.pending_inputs)
        self.hooks = TurnHooks(services.toolbox.hooks, turn, transcript, token, interrupt)
        self.desk = Desk(
            services.responders, turn.settings, transcript, token, self.hooks, interrupt
        )

    def for_the_task(
        self, nursery: trio.Nursery, before_each_step: Callable[[Step], None]
    ) -> TaskContext:
        services, turn, transcript, token = (
            self._services,
            self._turn,
            self._transcript,
            self._token,
        )
        history, toolbox, hooks = services.history, services.toolbox, self.hooks
        steps = Steps(
            turn, transcript, token, lambda: toolbox.router(turn.settings), before_each_step
        )
        summariser = Summariser(
            services.connection, services.model.retry, transcript, token, turn.facts.token_limit
        )
        return TaskContext(
            turn=turn,
            token=token,
            nursery=nursery,
            transcript=transcript,
            inbox=self.inbox,
            hooks=hooks,
            steps=steps,
            intake=Intake(turn, self.inbox, history, transcript, token, hooks, toolbox),
            compactor=Compactor(
                turn=turn,
                steps=steps,
                history=history,
                transcript=transcript,
                token=token,
                hooks=hooks,
                summariser=summariser,
                facts_of=services.facts_of,
                default_strategy=getattr(services.model, "compaction", "local"),
            ),
            sampler=Sampler(
                connection=services.connection,
                retry=services.model.retry,
                history=history,
                transcript=transcript,
                token=token,
                desk=self.desk,
                hooks=hooks,
                flush=services.writer.flush,
                nursery=nursery,
            ),
        )
