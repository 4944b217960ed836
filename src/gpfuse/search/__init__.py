"""What to run next: spaces, acquisitions and their maximiser."""
