"""The values that cross the runtime's boundary. Nothing in here does I/O."""
