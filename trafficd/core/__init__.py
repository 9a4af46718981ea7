"""What every stage shares: the rows that pass between stages, the rules for compiled code, and errors."""
