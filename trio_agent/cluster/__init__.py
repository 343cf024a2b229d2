"""Sessions on Ray workers, driven from one trio program. See docs/scale-out.md."""

from .errors import ClusterError, WorkerLost
from .handles import RemoteSession, RemoteTurn
from .opening import Cluster, WorkerInfo, open_cluster

__all__ = [
    "Cluster",
    "ClusterError",
    "RemoteSession",
    "RemoteTurn",
    "WorkerInfo",
    "WorkerLost",
    "open_cluster",
]
