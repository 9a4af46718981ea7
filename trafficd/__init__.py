"""Names the protocol of each TCP connection from its packets' sizes and timing."""
