"""trio-agent's own features, each as a piece of work that several fronts can do."""
