"""How the daemon is doing: its log, problems, losses, meters and metrics."""
