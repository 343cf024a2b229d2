"""What each op does. Every handler is synchronous, so none can hold up an interrupt."""

import attrs

from ..models import settle_provider
from ..protocol.agents import ROOT, full_path
from ..protocol.errors import (
    ActiveTurnNotSteerable,
    InvalidInput,
    LimitReached,
    SessionClosed,
)
from ..protocol.events import SettingsChanged
from ..protocol.images import BrokenImage, Image
from ..protocol.items import Mail, UserMessage
from ..protocol.ops import (
    AnswerOp,
    CleanBackgroundTerminals,
    Compact,
    InterAgentCommunication,
    Interrupt,
    InterruptTree,
    RealtimeConversationAudio,
    RealtimeConversationClose,
    RealtimeConversationStart,
    RealtimeConversationText,
    RefreshConfig,
    RefreshMcpServers,
    Review,
    RunUserShellCommand,
    Shutdown,
    StopAfterStep,
    Submission,
    ThreadRollback,
    ThreadSettings,
    TraceContext,
    UserInput,
)
from ..protocol.settings import Constraints, Limits, Settings
from ..store import FileStore
from ..tasks import CompactTask, RegularTask, ReviewTask, SessionTask
from ..turn import TurnContext
from .agents import Agent, Delivery
from .conversation import Voice
from .lifecycle import LiveTurn
from .output import OutputForm, output_form
from .result import TurnResult
from .rollback import RollbackTask
from .services import Services
from .turn_queue import TurnQueue

TaskOp = Compact | Review | RunUserShellCommand | ThreadRollback


def _rights(settings: Settings) -> object:
    return settings.sandbox_mode, settings.approval_policy, settings.approvals_reviewer


class Director:
    """Holds the thread's settings, and decides which turn an op is for.

    A handler that refuses raises an `AgentError`, and has changed nothing.
    """

    def __init__(
        self,
        services: Services,
        settings: Settings,
        constraints: Constraints,
        agent: Agent,
        voice: Voice,
    ) -> None:
        self._voice = voice
        self.agent = agent
        self.settings = settings
        self.closing = services.closing
        self.closed_by: str | None = None
        self._services = services
        self._constraints = constraints
        self._turns = TurnQueue()

    @property
    def active(self) -> LiveTurn | None:
        return self._turns.active

    def handle(self, submission: Submission) -> None:
        self.check_open()
        match submission.op:
            case UserInput(expected_turn_id=None) as op if self._turns.unsettled is None:
                self.start(submission, op)
            case UserInput() as op:
                self._steer(submission, op)
            case Interrupt(turn_id):
                self._turns.interrupt(turn_id)
            case ThreadSettings(changes):
                self._apply(self._checked(changes), submission)
            case StopAfterStep(turn_id):
                self._turns.running(turn_id).stop_after_step = True
            case RunUserShellCommand() | Compact() | Review() | ThreadRollback() as op:
                self.start_other(submission.id, op)
            case CleanBackgroundTerminals(terminal_id):
                self._services.toolbox.require_bench().background.stop(terminal_id)
            case RefreshMcpServers():
                self._services.toolbox.reconnect()
            case RefreshConfig() as op:
                self._refresh(op)
            case InterAgentCommunication() as op:
                self._post(submission.id, op)
            case InterruptTree(path):
                self.agent.find(full_path(ROOT, path)).interrupt()
            case AnswerOp(request_id) if (asker := self.agent.asker_of(request_id)) is not None:
                asker.handle(submission)
            case AnswerOp() as op:
                self._turns.running().parts.desk.answer(op.request_id, op.kind, op.answer)
            case RealtimeConversationAudio(data):
                self._voice.conversation.hear(data)
            case RealtimeConversationText(text):
                self._voice.conversation.read(self.usable(text))
            case RealtimeConversationStart() as op:
                self._voice.start(op, submission.id, self._steer_or_start)
            case RealtimeConversationClose():
                self._voice.conversation.close("requested")
            case Shutdown():
                self.closed_by = submission.id
                self.shut_down()
            case other:
                raise InvalidInput(f"{other!r} is not an op. To send text, use UserInput(text).")

    def check_open(self) -> None:
        if self.closing.is_set():
            raise SessionClosed("The session is closed. Open another with resume= to go on.")

    def start(self, submission: Submission, op: UserInput) -> LiveTurn:
        """Start a regular turn, once any turn that is ending has ended."""
        self._turns.check_idle()
        settings, message, form = (
            self._checked(op.settings),
            self._message(submission, op),
            output_form(op),
        )
        self._apply(settings, submission)
        limits = self._services.limits
        if op.max_steps or op.max_tokens:
            limits = attrs.evolve(
                limits, steps=op.max_steps or limits.steps, tokens=op.max_tokens or limits.tokens
            )
        task = RegularTask(self._services.toolbox.bench)
        turn = self._enqueue(task, submission.id, limits, form, submission.trace)
        turn.parts.inbox.put(*message)
        if self.agent.parent is None and op.spoken != "":  # it is the user's doing
            self.agent.tree.tasks_given = 0
        return turn

    def start_other(self, turn_id: str, op: TaskOp) -> LiveTurn:
        services = self._services
        task: SessionTask
        match op:
            case Compact():
                task = CompactTask()
            case Review():
                services.toolbox.require_bench()
                self._checked(Settings(model=op.model))
                task = ReviewTask(op.target, op.model, services.children.ask)
            case ThreadRollback():
                self._turns.check_idle()
                task = RollbackTask(services, op.turns, op.undo_files)
            case RunUserShellCommand():
                bench = services.toolbox.require_bench()
                from ..tasks.user_shell import UserShellCommandTask  # loads the coding tools

                task = UserShellCommandTask(self.usable(op.command), bench)
        return self.replace(task, turn_id)

    def replace(self, task: SessionTask, turn_id: str) -> LiveTurn:
        if len(self._turns.all) >= (limit := self._services.limits.pending_inputs):
            raise LimitReached(f"{limit} turns are waiting to end (Limits.pending_inputs).")
        self._turns.stop_all("replaced")
        return self._enqueue(task, turn_id, self._services.limits)

    def shut_down(self) -> None:
        self.closing.set()
        self._turns.stop_all("interrupted")
        self._voice.close("requested")
        for child in self.agent.children.values():
            child.close()

    def stop_for_now(self) -> tuple[LiveTurn, ...]:
        """Stop every turn, and start none for the mail that has come so far."""
        self._services.mailbox.take_request()
        self._turns.stop_all("interrupted")
        return self._turns.all

    def receive(self, mail: Mail, *, trigger_turn: bool, admitted: bool) -> None:
        mailbox, limit = self._services.mailbox, self._services.limits.pending_inputs
        if not admitted and len(mailbox) >= limit:
            raise LimitReached(f"{limit} messages are waiting already (Limits.pending_inputs).")
        if (
            self.agent.parent
            and (turn := self._turns.unsettled)
            and _rights(turn.settings) != _rights(self.agent.settings)
        ):
            turn.stop("replaced")  # or the mail would be acted on with rights that are gone
            trigger_turn = True
        mailbox.put(mail, trigger_turn=trigger_turn)
        self._start_for_mail()

    def turn_ended(self, result: TurnResult) -> None:
        self._turns.drop_the_ended()
        self.agent.turn_ended(result)
        self._start_for_mail()
        self.agent.wake_a_waiter()

    def _start_for_mail(self) -> None:
        services = self._services
        idle = self.active is None and not self.closing.is_set()
        if idle and (mail_id := services.mailbox.take_request()):
            self._enqueue(RegularTask(services.toolbox.bench), mail_id, services.limits)

    def _refresh(self, op: RefreshConfig) -> None:
        self._services.toolbox.refresh(op.hooks, op.mcp_servers)
        for agent in self.agent.family():
            if agent.seat is not None and agent.is_open:
                agent.seat.services.toolbox.reload_rules()

    def _steer_or_start(self, text: str, spoken: str) -> LiveTurn:
        self.handle(Submission(op=UserInput(text, spoken=spoken)))
        return self._turns.all[-1]

    def _post(self, mail_id: str, op: InterAgentCommunication) -> None:
        mail = Mail(
            id=mail_id,
            author=op.author,
            recipient=full_path(ROOT, op.recipient),
            text=self.usable(op.text),
            kind="task" if op.trigger_turn else "message",
        )
        self.agent.post(Delivery(mail, op.trigger_turn))

    def _enqueue(
        self,
        task: SessionTask,
        turn_id: str,
        limits: Limits,
        form: OutputForm | None = None,
        trace: TraceContext | None = None,
    ) -> LiveTurn:
        """The slot holds the new turn until those before it have ended."""
        if self.agent.parent is not None:
            self.settings = self.agent.settings
        services, settings = self._services, self.settings
        facts, store = services.facts_of(settings.model), services.store
        context = TurnContext(
            thread_id=services.thread_id,
            turn_id=turn_id,
            settings=facts.fitted(settings),
            limits=limits,
            facts=facts,
            output_schema=form.schema if form else None,
            strict_output=form is None or form.strict,
            trace=trace,
            agent=self.agent.path,
            parent_thread_id=self.agent.parent.thread_id if self.agent.parent else None,
            transcript_path=str(store.path(services.thread_id))
            if services.toolbox.hooks and isinstance(store, FileStore)
            else None,
        )
        turn = LiveTurn(task, context, services, form)
        self._turns.add(turn)
        return turn

    def _steer(self, submission: Submission, op: UserInput) -> None:
        settings, message = self._checked(op.settings), self._message(submission, op)
        turn = self._turns.running(op.expected_turn_id)
        if turn.task.kind != RegularTask.kind:
            raise ActiveTurnNotSteerable(f"A {turn.task.kind} turn is running, and takes no input.")
        turn.parts.inbox.put(*message)
        self._apply(settings, submission)

    def _message(self, submission: Submission, op: UserInput) -> tuple[UserMessage, str | None]:
        """The message, and what is wrong with its images."""
        message = UserMessage(
            id=submission.id,
            text=self.usable(op.text),
            client_id=submission.client_message_id,
            spoken=op.spoken,
            images=tuple(image for image in op.images if isinstance(image, Image)),
        )
        problems = (image.problem for image in op.images if isinstance(image, BrokenImage))
        return message, " ".join(problems) or None

    def usable(self, text: str) -> str:
        limit = self._services.limits.input_chars
        if len(text) > limit:
            raise InvalidInput(
                f"The input has {len(text):,} characters, over the limit of {limit:,}."
            )
        if not text.strip():
            raise InvalidInput("The input is empty.")
        return text

    def _checked(self, changes: Settings | None) -> Settings:
        if changes is None:
            return self.settings
        settings = settle_provider(self._services.model, self.settings.updated(changes))
        self._constraints.check(settings)
        return settings

    def _apply(self, settings: Settings, cause: Submission) -> None:
        if settings != self.settings:
            self.settings = settings
            self._services.bus.publish(SettingsChanged(submission_id=cause.id, settings=settings))
