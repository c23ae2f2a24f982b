"""Decides what is sent."""
