#!/usr/bin/env bash
# Set up .venv in the checkout, then train on this machine. Flags go to the trainer.
#
#   launch/local.sh                                  the main job
#   launch/local.sh --config=gdn:small               another config
#   EXTRAS=cuda launch/local.sh                      with extras: cuda, tpu, hf
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python="$checkout/.venv/bin/python"

[ -x "$python" ] || "${PYTHON:-python3}" -m venv "$checkout/.venv"
"$python" -m pip install -q -r "$checkout/requirements.txt" -e "$checkout${EXTRAS:+[$EXTRAS]}"
# Of two --config flags, the later one counts.
exec "$python" -m statebench_jax.train --config="$checkout/configs/hybrid.py" "$@"
