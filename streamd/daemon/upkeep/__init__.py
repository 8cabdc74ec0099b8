"""Looks after closed archives: deletes those that expire, and finds those that are lost."""
