#!/usr/bin/env bash
# Install the peers into an environment of their own, and run benchmarks: by default, all.
#
#   benchmarks/run.sh [NAME...], where each name is a file here, such as delta_rule
#
# PYTHON names a Python 3.12. With EXTRAS=cuda, flash-linear-attention is a peer too.
set -euo pipefail
cd "$(dirname "$0")/.."
environment=${ENVIRONMENT:-.venv-benchmarks}

[ -x "$environment/bin/uv" ] || {
  "${PYTHON:-python3.12}" -m venv "$environment"
  "$environment/bin/pip" install -q uv
}
peers=(-r benchmarks/requirements.txt)
# On an H100 it refuses an older Triton, whose gradients are wrong there.
[[ ${EXTRAS-} != *cuda* ]] || peers+=(flash-linear-attention 'triton>=3.7.1')
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # PyTorch shares the GPU
"$environment/bin/uv" pip install -q --python "$environment" -e ".${EXTRAS:+[$EXTRAS]}" "${peers[@]}"

(($#)) || set -- delta_rule delta_scaling tpu_work precision training_speed training_step pipeline languages evaluation scoring resuming choice_scores registers
status=0
for name in "$@"; do
  echo "== $name"
  "$environment/bin/python" -m "benchmarks.$name" || status=1
done
exit $status
