"""Records for machines, and counts and pages for people."""
