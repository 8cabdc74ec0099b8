"""A daemon's store, as it is laid out and read. Nothing here needs the daemon."""
