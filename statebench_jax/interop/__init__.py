"""StateBench for models in other frameworks: scoring a function, and exporting weights."""
