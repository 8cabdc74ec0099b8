"""The sensor codec, for signals and telemetry."""
