# shellcheck shell=bash
# What the launch scripts share: their flags, their errors and their dry run.

dry_run=false
train_flags=()

die() {
  printf 'error: %s\n' "$1" >&2
  exit 1
}

# parse_flags "NAME ..." ARGUMENT...: each --NAME=VALUE sets a variable, with _ for -.
# What follows `--` is for the trainer. --help prints the script's opening comment.
parse_flags() {
  local known=" $1 " key
  shift
  while (($#)); do
    key=${1%%=*} key=${key#--}
    case $1 in
      *[[:cntrl:]]*) die "a flag holds a line break or another control character." ;;
      -h | --help) sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" && exit ;;
      --dry-run) dry_run=true ;;
      --) shift && train_flags=("$@") && break ;;
      --*=*)
        [[ $key != *' '* && $known == *" $key "* ]] ||
          die "unknown flag '--$key'. The trainer's flags go after --. See --help."
        printf -v "${key//-/_}" %s "${1#*=}"
        ;;
      *) die "cannot read '$1'. Write flags as --NAME=VALUE. See --help." ;;
    esac
    shift
  done
  local all=" ${train_flags[*]-} "
  [[ $all == *" --config"[=\ ]* ]] || die "name a config after --, as in -- --config=hybrid:paper"
  [[ $all != *" --workdir"* ]] || die "--workdir goes before --."
  [[ $all != *[[:cntrl:]]* ]] || die "a flag holds a line break or another control character."
}

# require NAME PATTERN EXAMPLE: the value of --NAME must match.
require() {
  local variable=${1//-/_}
  [[ ${!variable} =~ $2 ]] || die "--$1 is '${!variable}', but must be like --$1=$3"
}

# The arguments as one line, which a shell reads back as the same arguments.
quoted() {
  local line
  printf -v line '%q ' "$@"
  printf '%s' "${line% }"
}

# Run a command, or in a dry run print it.
run() {
  if $dry_run; then printf '%s\n' "$(quoted "$@")"; else "$@"; fi
}

# run_with_input TEXT COMMAND...: the same, with TEXT as its standard input.
run_with_input() {
  local text=$1
  shift
  if $dry_run; then printf "%s <<'END'\n%s\nEND\n" "$(quoted "$@")" "$text"; else "$@" <<<"$text"; fi
}

need_program() {
  $dry_run || command -v "$1" >/dev/null || die "$1 is not on PATH."
}
