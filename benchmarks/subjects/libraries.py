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

    def missing(self) -> list[str]:
        return [package for package in self.packages if not list(distributions(name=package))]


OURS = Library(
    "trio-agent", f"{__package__}.trio_agent:TrioAgent", "trio", ("trio-agent", "trio", "httpx")
)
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
)
