"""The adapters, by name. Each is imported only in its library's own process."""

from importlib.metadata import distributions
from typing import Literal

import attrs


@attrs.frozen
class Library:
    name: str
    adapter: str
    """Its `Subject`, as "module:class"."""
    backend: Literal["trio", "asyncio"]
    packages: tuple[str, ...]
    role: Literal["ours", "peer", "floor", "app-server"] = "peer"

    @property
    def is_foreign(self) -> bool:
        """Whether it might report to its maker."""
        return self.name not in (OURS.name, FLOOR.name)

    def missing(self) -> list[str]:
        return [package for package in self.packages if not list(distributions(name=package))]


OURS = Library(
    "trio-agent",
    f"{__package__}.trio_agent:TrioAgent",
    "trio",
    ("trio-agent", "trio", "httpx", "httptools"),
    "ours",
)
FLOOR = Library("floor", f"{__package__}.floor:Floor", "trio", ("trio", "httpx"), "floor")
LIBRARIES = (
    OURS,
    Library(
        "openai-agents",
        f"{__package__}.openai_agents:OpenAIAgents",
        "asyncio",
        ("openai-agents", "openai"),
    ),
    Library(
        "pydantic-ai",
        f"{__package__}.pydantic_ai:PydanticAI",
        "asyncio",
        ("pydantic-ai-slim", "openai"),
    ),
    Library(
        "langgraph",
        f"{__package__}.langgraph:LangGraph",
        "asyncio",
        ("langgraph", "langchain", "langchain-openai", "openai"),
    ),
    FLOOR,
    Library(
        OURS.name, f"{__package__}.app_servers:InARepository", "trio", ("trio-agent",), "app-server"
    ),
    Library(
        "codex", f"{__package__}.app_servers:Codex", "trio", ("openai-codex-cli-bin",), "app-server"
    ),
)
