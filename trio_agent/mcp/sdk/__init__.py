"""The only modules that import the `mcp` SDK. That is slow, so a thread does it on first use."""
