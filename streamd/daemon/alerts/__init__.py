"""Watches what arrives for anomalies and silence, keeps the alerts, and sends them on."""
