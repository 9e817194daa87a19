"""Work around a run: planning it before the hardware is there."""
