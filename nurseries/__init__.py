"""Structured-concurrency parts for trio programs that must stop work on time."""

from .broadcast import Broadcast, Lagged, Subscription
from .courtesy import give_way, giving_way, thread_checkpoint
from .graceful import GracefulScope, StopToken
from .groups import open_lone_nursery, open_sheltered_nursery
from .slot import Fence, Job, TaskSlot
from .threads import QuickCalls

__all__ = [
    "Broadcast",
    "Fence",
    "GracefulScope",
    "Job",
    "Lagged",
    "QuickCalls",
    "StopToken",
    "Subscription",
    "TaskSlot",
    "give_way",
    "giving_way",
    "open_lone_nursery",
    "open_sheltered_nursery",
    "thread_checkpoint",
]
