"""Searches for the options that suit a sample."""
