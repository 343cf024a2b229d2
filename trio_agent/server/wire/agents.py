"""The calls with which a model directs other agents."""

from collections.abc import Mapping

from ...protocol.agents import AgentStatus
from ..rpc import Json

AGENT_TOOLS = {
    "spawn_agent": "spawnAgent",
    "send_message": "sendMessage",
    "followup_task": "followupTask",
    "wait_agent": "wait",
    "interrupt_agent": "interruptAgent",
    "close_agent": "closeAgent",
    "list_agents": "listAgents",
}
_STATUSES = {"starting": "pendingInit", "failed": "errored", "closed": "shutdown"}


def agent_call(call_id: str, name: str, arguments: Json, sender: str) -> Json:
    texts = {key: value for key, value in arguments.items() if value and isinstance(value, str)}
    return {
        "type": "collabAgentToolCall",
        "id": call_id,
        "tool": AGENT_TOOLS[name],
        "status": "inProgress",
        "senderThreadId": sender,
        "prompt": texts.get("message"),
        "model": texts.get("model"),
        "reasoningEffort": texts.get("reasoning_effort"),
        **receivers({}),
    }


def receivers(statuses: Mapping[str, AgentStatus]) -> Json:
    """The keys are thread ids."""
    states = {id: {"status": _STATUSES.get(status, status)} for id, status in statuses.items()}
    return {"receiverThreadIds": list(statuses), "agentsStates": states}
