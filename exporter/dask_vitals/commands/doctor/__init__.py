"""Checks a set-up from the scheduler to Slack, and gives a fix for each finding."""
