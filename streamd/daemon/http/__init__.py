"""The HTTP interface: ingestion, reading and the status page."""
