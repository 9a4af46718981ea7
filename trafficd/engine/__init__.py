"""What joins the stages: the pipeline, its workers, and the partitioning and merging of their work."""
