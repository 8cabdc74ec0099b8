"""Looks after closed archives: offloads them, deletes those that expire, and finds those that are lost."""
