"""Our alarms beside a signature engine's."""
