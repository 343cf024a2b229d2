"""What can go wrong between a driver and its workers."""

from .. import AgentError


class ClusterError(AgentError):
    """Ray cannot be used, a value cannot be sent, or a session has no worker left."""

    code = "cluster_error"


class WorkerLost(ClusterError):
    """The worker died during a call that is not safe to repeat. The session goes on."""

    code = "worker_lost"
