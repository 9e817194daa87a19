"""Mixers, and the stack that makes a model of them."""
