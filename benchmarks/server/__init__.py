"""The scripted server that every contender talks to. It is made to cost as little as it can."""

from .connections import serve_cues

__all__ = ["serve_cues"]
