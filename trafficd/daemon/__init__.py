"""Live capture as a service: signals, reloading, metrics and systemd."""
