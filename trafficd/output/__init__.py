"""Records for machines and summaries for people."""
