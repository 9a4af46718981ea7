"""Stage 1: from capture files, pipes and live interfaces to batches of frames."""
