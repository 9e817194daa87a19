"""Scoring a model on test rows: the loop, our own scorer, the table and the plot."""
