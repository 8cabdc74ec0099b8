"""The .smd container, as docs/format.md describes it."""
