"""Random sequences of ops, calls and faults, against one session."""

import queue
import threading
from contextlib import suppress

import trio
import trio.testing
from helpers import add, nap, waiting
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, multiple, rule
from scenarios import ADD, Audit, careful, shielded, stubborn

from trio_agent import (
    AgentError,
    Interrupt,
    Settings,
    Shutdown,
    StoreError,
    ThreadSettings,
    UserInput,
)
from trio_agent.testing import (
    FaultyStore,
    ScriptedModel,
    calls,
    drops,
    fails,
    open_checked_session,
    says,
    stalls,
)

REPLIES = {
    "add": ADD,
    "slow tools": calls("nap", seconds=1) + calls("careful") + calls("stubborn"),
    "shielded": calls("shielded"),
    "stall": says("Half", stalls()),
    "drop": ADD + drops(),
    "500": fails(500),
    "401": fails(401),
}


class Sessions(RuleBasedStateMachine):
    """Trio runs in a thread, and stands still between rules, so that a sequence replays."""

    turns = Bundle("turns")

    def __init__(self):
        super().__init__()
        self.model, self.store = ScriptedModel(then="Done."), FaultyStore(delay=0.001)
        self.count, self.open_turns = 0, set()
        self.steps, self.outcomes = queue.Queue(), queue.Queue()
        self.thread = threading.Thread(target=self.run_trio, daemon=True)
        self.thread.start()

    def run_trio(self):
        try:
            with suppress(StoreError):  # after a Shutdown during an outage; the checks have run
                trio.run(self.take_steps, clock=trio.testing.MockClock(autojump_threshold=0))
            self.outcomes.put(None)
        except BaseException as error:  # noqa: ASYNC103 - raised again by `do`
            self.outcomes.put(error)

    async def take_steps(self):
        tools = [add, nap, careful, stubborn, shielded]
        options = {"tools": tools, "store": self.store, "allow_stragglers": True}
        async with open_checked_session(self.model, **options) as self.session:
            self.events = self.session.subscribe()
            while step := self.steps.get():
                outcome = None
                with suppress(AgentError):  # a refusal
                    outcome = await step()
                self.seen = waiting(self.events)
                self.outcomes.put(outcome)
            self.store.heal()

    def do(self, step):
        self.steps.put(step)
        if isinstance(outcome := self.outcomes.get(timeout=60), BaseException):
            raise outcome
        return outcome

    def text(self):
        self.count += 1
        return f"input {self.count}"

    def teardown(self):
        if self.thread.is_alive():
            self.do(None)
        self.thread.join()

    @rule(name=st.sampled_from(sorted(REPLIES)))
    def script(self, name):
        self.model.replies.append(REPLIES[name])

    @rule(target=turns, replace=st.booleans())
    def start(self, replace):
        turn = self.do(
            lambda: (
                self.session.start_task(Audit())
                if replace
                else self.session.start_turn(self.text())
            )
        )
        return turn or multiple()

    @rule()
    def submit_input(self):
        self.do(lambda: self.session.submit(UserInput(self.text())))

    @rule(op=st.sampled_from([Interrupt()] * 6 + [ThreadSettings(Settings(model="b")), Shutdown()]))
    def submit(self, op):
        self.do(lambda: self.session.submit(op))

    @rule(turn=turns, how=st.sampled_from(["steer", "steer op", "interrupt", "interrupt op"]))
    def address(self, turn, how):
        submit = self.session.submit
        actions = {
            "steer": lambda: turn.steer(self.text()),
            "steer op": lambda: submit(UserInput(self.text(), expected_turn_id=turn.id)),
            "interrupt": turn.interrupt,
            "interrupt op": lambda: submit(Interrupt(turn.id)),
        }
        self.do(actions[how])

    @rule(how=st.sampled_from(["fail", "hang", "heal"]))
    def change_the_store(self, how):
        async def change():
            getattr(self.store, how)()
            await trio.lowlevel.checkpoint()

        self.do(change)

    @rule(passes=st.integers(1, 12), seconds=st.sampled_from([0, 0, 0.002, 0.05, 0.5, 6]))
    def let_time_pass(self, passes, seconds):
        async def wait():
            for _ in range(passes):
                await trio.lowlevel.checkpoint()
            await trio.sleep(seconds)

        self.do(wait)

    @invariant()
    def turns_never_overlap(self):
        for event in vars(self).pop("seen", ()):
            if event.type == "turn_started":
                assert not self.open_turns
                self.open_turns.add(event.turn_id)
            elif event.type in ("turn_complete", "turn_aborted"):
                self.open_turns.remove(event.turn_id)


TestSessions = Sessions.TestCase
TestSessions.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, stateful_step_count=40
)
