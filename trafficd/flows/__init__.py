"""From packets to flows and their sequences of sizes and gaps."""
