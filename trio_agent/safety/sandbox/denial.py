"""Guess whether it was the sandbox that made a command fail."""

import re

_SIGNS = (
    "permission denied",
    "operation not permitted",
    "read-only file system",
    "device or resource busy",  # Removing or renaming a protected path.
    "network is unreachable",
    "could not resolve host",
    "temporary failure in name resolution",
    "temporary failure resolving",
    "nodename nor servname",
    "eacces",
    "eperm",
    "erofs",
    "eai_again",
    "enetunreach",
    "blocked by the sandbox",
    "tunnel failed, response 403",
    "code 403 from proxy",
)


def looks_denied(exit_code: int, output: str) -> bool:
    """Whether to offer an escalation. A command can print anything: never grant one on this."""
    text = output.lower()
    return exit_code != 0 and any(
        re.search(rf"\b{sign}\b", text) for sign in _SIGNS if sign in text
    )
