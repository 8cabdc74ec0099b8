"""Unpacking .gz files, and the recipes that make the same files again."""
