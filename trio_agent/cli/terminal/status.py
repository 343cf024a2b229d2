"""The line under the input."""

import os
from pathlib import Path

from ... import Settings
from ...models.staying import provider_name
from .blocks import Block, Span, counted, exact, heading

LOW_PERCENT = 15


def home_relative(folder: str) -> str:
    path, home = Path(folder), Path(os.path.expanduser("~"))  # noqa: PTH111 - never raises
    return exact(str("~" / path.relative_to(home) if path.is_relative_to(home) else path))


def model_of(settings: Settings) -> str:
    provider = None if provider_name(settings.provider or "") == "openai" else settings.provider
    name = "/".join(filter(None, (provider, settings.model)))
    return f"{name} {settings.reasoning_effort or ''}".strip()


def permissions_of(settings: Settings) -> str:
    policy = settings.approval_policy if isinstance(settings.approval_policy, str) else "granular"
    notes: list[str] = [policy] * (policy != "on-request")
    notes += ["Guardian"] * (settings.approvals_reviewer == "auto_review")
    return ", ".join([str(settings.sandbox_mode), *notes])


def status_line(
    settings: Settings, folder: str, *, tokens: int, window: int | None, terminals: int
) -> Block:
    context: Span = (f"{tokens:,} tokens", "dim")
    if window:
        left = max(round(100 - 100 * tokens / window), 0)
        context = (f"{left}% context left", "yellow" if left <= LOW_PERCENT else "dim")
    unconfined = settings.sandbox_mode == "danger-full-access"
    parts = [
        (model_of(settings), "cyan"),
        (permissions_of(settings), "red" if unconfined else "dim"),
        context,
        *[(counted(terminals, "terminal"), "magenta")] * bool(terminals),
        (folder, "dim"),
    ]
    spans = [span for part in parts for span in ((" · ", "dim"), part)]
    return heading(*spans[1:], mark="  ", wrap=False)
