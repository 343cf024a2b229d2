"""A scripted model for a tree of agents, each with replies of its own."""

import re

from trio_agent.testing import ScriptedModel, calls


def speaker(request):
    found = re.search(r"sub-agent (\S+)\.", request.get("instructions", ""))
    return found[1] if found else "/root"


def tree_model(scripts, then="Done."):
    """`scripts` has each agent's replies, by its path."""
    left = {path: list(replies) for path, replies in scripts.items()}

    def reply(request):
        mine = left.get(speaker(request))
        chosen = mine.pop(0) if mine else then
        return chosen(request) if callable(chosen) else chosen

    return ScriptedModel(then=reply)


def spawns(name, message="Work.", **more):
    return calls("spawn_agent", task_name=name, message=message, **more)


WAIT = calls("wait_agent", timeout_ms=600_000)
