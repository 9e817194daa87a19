#!/usr/bin/env bash
# Train on a Cloud TPU slice: create it, install this checkout, run on all workers, and delete it.
# After a preemption, and only then, it makes the slice again and the run resumes.
#
#   launch/tpu.sh --name=NAME --zone=ZONE --type=v5e-256 --workdir=gs://BUCKET/RUN \
#     -- --config=hybrid:paper --config.mesh.fsdp=64 --config.mesh.tensor=4
#
#   --project=ID        default: gcloud's own
#   --capacity=spot     or on-demand, or reserved
#   --runtime=VERSION   default: follows --type
#   --retries=20        preemptions to live through
#   --dry-run           print the commands, and run none
#
# It must stay running until the job ends, so start it in tmux on a machine that stays up.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=launch/common.sh
source "$checkout/launch/common.sh"

name='' zone='' type='' workdir='' project='' capacity=spot runtime='' retries=20
parse_flags "name zone type workdir project capacity runtime retries" "$@"
require name '^[a-z]([a-z0-9-]*[a-z0-9])?$' statebench
require zone '^[a-z0-9-]+$' us-west4-a
require type '^v[a-z0-9]+-[0-9]+$' v5e-256
require workdir '^gs://[^/]+/[^/]' "gs://BUCKET/RUN, since a TPU's disks are lost with it"
require capacity '^(spot|on-demand|reserved)$' spot
require retries '^(0|[1-9][0-9]*)$' 20
need_program gcloud
poll_seconds=${POLL_SECONDS:-20}

type=${type/#v5e-/v5litepod-}
case $type in
  v5litepod-*) runtime=${runtime:-v2-alpha-tpuv5-lite} ;;
  v5p-*) runtime=${runtime:-v2-alpha-tpuv5} ;;
  v6e-*) runtime=${runtime:-v2-alpha-tpuv6e} ;;
  *) runtime=${runtime:-tpu-ubuntu2204-base} ;;
esac
create=(--node-id="$name" --accelerator-type="$type" --runtime-version="$runtime")
[[ $capacity == on-demand ]] || create+=(--"$capacity")

# The images' own Python is older than 3.11, so uv brings one.
install='rm -rf statebench-jax && mkdir statebench-jax && cd statebench-jax'
install+=' && tar xzf ../statebench-jax.tar.gz && python3 -m pip install -q --user uv'
install+=' && python3 -m uv venv -q --python 3.12'
install+=" && python3 -m uv pip install -q --python .venv -r requirements.txt '.[tpu,hub]'"
train="cd statebench-jax && $(quoted .venv/bin/statebench-jax train "${train_flags[@]}" \
  --workdir="$workdir" --coordinator=auto --config.mesh.platform=tpu)"

slice() {
  run gcloud compute tpus queued-resources "$@" --zone="$zone" ${project:+"--project=$project"}
}

# As in "ACTIVE", or "SUSPENDED SERVICE" when Google and not a user ended the slice.
state() {
  slice describe "$name" '--format=value[separator=" "](state.state,state.stateInitiator)'
}

wait_until_active() {
  local failures=0 now
  while :; do
    if now=$(state); then
      failures=0
      case $now in
        ACTIVE*) return ;;
        FAILED* | SUSPEND* | DELETING*) echo "The slice is $now." >&2 && return 1 ;;
      esac
    elif ((++failures > 5)); then
      return 1
    fi
    sleep "$poll_seconds"
  done
}

# The connection can drop a little before the state changes.
was_preempted() {
  for _ in 1 2 3 4 5 6; do
    [[ $(state) == SUSPEND*SERVICE ]] && return
    sleep "$poll_seconds"
  done
  return 1
}

created=false
delete() {
  $created || return 0
  slice delete "$name" --force --quiet ||
    die "the slice $name could not be deleted, and may still be billed. Delete it by hand."
  created=false
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"; delete' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

# Files that git does not ignore, as they are now, so a new config needs no commit.
archive=$scratch/statebench-jax.tar.gz
git -C "$checkout" ls-files -z --cached --others --exclude-standard |
  while IFS= read -r -d '' file; do [[ ! -e $checkout/$file ]] || printf '%s\0' "$file"; done \
    >"$scratch/files"
run tar czf "$archive" -C "$checkout" --null -T "$scratch/files"

bucket=${workdir#gs://} bucket=gs://${bucket%%/*}
run gcloud storage buckets describe "$bucket" '--format=value(name)' ||
  die "the bucket $bucket cannot be read."
if ! $dry_run && state >/dev/null 2>&1; then
  die "a queued resource named $name exists already, and is left alone. Use another --name."
fi

for ((attempt = 0; ; attempt++)); do
  created=true # before the call, which may be interrupted after it has taken effect
  slice create "$name" "${create[@]}" || {
    state >/dev/null 2>&1 || created=false
    die "the slice could not be created."
  }
  if { $dry_run || wait_until_active; } &&
    slice scp "$archive" "$name:" --worker=all &&
    slice ssh "$name" --worker=all --command="$install" &&
    slice ssh "$name" --worker=all --batch-size=all --command="$train"; then
    exit
  fi
  was_preempted || die "the job failed, and was not preempted, so it is not tried again."
  ((attempt < retries)) || die "preempted $((attempt + 1)) times. Run this again to resume."
  echo "Preempted. Making the slice again." >&2
  delete
done
