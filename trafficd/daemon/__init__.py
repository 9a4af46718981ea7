"""Live capture as a service."""
