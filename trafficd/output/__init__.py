"""Stage 6: records for machines, and counts and pages for people."""
