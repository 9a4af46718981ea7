"""Which protocol each server and port speaks, by the consensus of its connections."""
