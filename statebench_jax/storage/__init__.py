"""The run folder: its paths, its lock, and the versioned files in it."""
