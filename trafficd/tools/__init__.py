"""What is built on the pipeline for one command or option: comparison, synthesis and clusters."""
