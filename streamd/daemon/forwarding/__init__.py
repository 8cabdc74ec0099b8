"""Copies archives to a central daemon, byte for byte, as they grow."""
