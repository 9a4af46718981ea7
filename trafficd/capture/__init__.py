"""From capture files, pipes and live interfaces to batches of frames."""
