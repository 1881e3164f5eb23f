"""The text that the command prints: progress, descriptions and tables."""
