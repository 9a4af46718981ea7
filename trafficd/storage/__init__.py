"""Users' files: reading text, writing atomically, sparing what must not be overwritten, and stored arrays."""
