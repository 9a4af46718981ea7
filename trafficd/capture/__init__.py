"""From capture files and interfaces to decoded packets."""
