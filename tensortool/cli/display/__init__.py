"""All that is printed: messages, progress, tables and pictures."""
