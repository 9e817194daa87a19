"""Three published benchmarks that ask the neighbouring question. The core imports none."""
