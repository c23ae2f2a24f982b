"""Incidents for people and programs: text, JSON and HTML."""
