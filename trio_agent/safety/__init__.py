"""What a model may do, and what holds it to that."""
