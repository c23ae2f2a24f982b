"""Incidents and jobs for people and programs: text, JSON and HTML."""
