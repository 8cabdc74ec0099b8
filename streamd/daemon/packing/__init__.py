"""Moves what waits in the journal and in watched files into archives."""
