"""Row files: writing them, reading them as people save them, and auditing them. No JAX."""
