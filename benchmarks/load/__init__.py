"""trio-agent with many sessions in one process."""
