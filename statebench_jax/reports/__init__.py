"""`report`: result folders as one page. It reads files alone, and needs no JAX."""
