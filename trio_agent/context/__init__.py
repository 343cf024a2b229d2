"""What the model is told about the project. See docs/context.md."""
