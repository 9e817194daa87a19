"""From documents to tokens and batches."""
