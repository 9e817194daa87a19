#!/usr/bin/env bash
# Set up .venv in the checkout, then train on this machine. Flags go to the trainer.
#
#   launch/local.sh                                  the main job
#   launch/local.sh --config=gdn:small               another config
#   EXTRAS=cuda launch/local.sh                      with extras: cuda, tpu, hub
#   launch/local.sh --dry-run                        print the commands, and run none
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=launch/common.sh
source "$checkout/launch/common.sh"
[[ ${1-} != --dry-run ]] || { dry_run=true && shift; }
python="$checkout/.venv/bin/python"

[ -x "$python" ] || run "${PYTHON:-python3}" -m venv "$checkout/.venv"
run "$python" -m pip install -q -r "$checkout/requirements.txt" -e "$checkout${EXTRAS:+[$EXTRAS]}"
# Of two --config flags, the later one counts.
run exec "$python" -m statebench_jax.train --config="$checkout/configs/hybrid.py" "$@"
