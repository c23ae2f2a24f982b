"""Diagnoses a job: divides its time and memory, and names the parts that lead."""
