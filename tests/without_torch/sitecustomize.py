"""With this folder on its path, a new Python can neither find nor import torch."""

import sys

sys.modules["torch"] = None
