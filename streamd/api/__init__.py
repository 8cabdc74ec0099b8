"""The Python interface, whose names `streamd` exports."""
