"""It hides the real torch from the commands that `support.start_python` starts."""

raise ModuleNotFoundError("No module named 'torch'", name="torch")
