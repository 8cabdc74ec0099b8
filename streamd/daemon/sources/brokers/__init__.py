"""Sources that subscribe to a message broker."""
