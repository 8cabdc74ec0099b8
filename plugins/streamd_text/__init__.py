"""The text codec, for logs, JSON and prose."""
