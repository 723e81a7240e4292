#!/usr/bin/env bash
# Trains on a Cloud TPU until the run ends. See docs/launch.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR source=common.sh
. "$here/common.sh"

usage() {
  cat <<'END'
usage: tpu.sh run --name=NAME --zone=ZONE --type=TYPE [OPTIONS] -- --workdir=gs://BUCKET/RUN [TRAIN FLAGS]
       tpu.sh delete --name=NAME --zone=ZONE

`run` creates the TPU, trains, resumes after preemptions and crashes, and deletes the TPU at the end.

  --type=TYPE         the accelerator type, such as v5litepod-16
  --project=ID        default: gcloud's
  --spot              use spot capacity
  --runtime=VERSION   the TPU's software version (default: chosen from the type)
  --create-flag=FLAG  one more flag for `gcloud compute tpus tpu-vm create`; repeatable
  --package=SPEC      what pip installs, with its extras (default: this checkout, with [tpu,tfds])
  --retries=N         restarts allowed with no new checkpoint between them (default: 3)
  --silence=MINUTES   restart a run that gives no output and no checkpoint for this long (default: 120)
  --dry-run           print the gcloud commands, and run none
END
}

read_options() {
  action=${1:-} name='' zone='' type='' runtime='' package='' retries=3 silence=120 dry_run=false
  create_flags=() gcloud_flags=(--quiet)
  case $action in
    run | delete) shift ;;
    '' | -h | --help) usage && exit ;;
    *) refuse "There is no command $action. Write run or delete." ;;
  esac
  while [ $# -gt 0 ]; do
    case $1 in
      --name=*) name=${1#*=} ;;
      --zone=*) zone=${1#*=} ;;
      --type=*) type=${1#*=} ;;
      --project=*) gcloud_flags+=("$1") ;;
      --spot) create_flags+=("$1") ;;
      --runtime=*) runtime=${1#*=} ;;
      --create-flag=--labels* | --create-flag=--metadata-from-file*) refuse "The script sets ${1#*=} itself." ;;
      --create-flag=*) create_flags+=("${1#*=}") ;;
      --package=*) package=${1#*=} ;;
      --retries=*) retries=${1#*=} ;;
      --silence=*) silence=${1#*=} ;;
      --dry-run) dry_run=true ;;
      -h | --help) usage && exit ;;
      --) shift && break ;;
      *) refuse "There is no option $1. Write --OPTION=VALUE, and put the flags of train after --. See --help." ;;
    esac
    shift
  done
  [[ $name && $zone ]] || refuse "Give --name and --zone."
  $dry_run || command -v gcloud >/dev/null || refuse "gcloud is not on the PATH. Install the Google Cloud CLI."
  [ "$action" = run ] || return 0
  [ -n "$type" ] || refuse "Give --type, such as --type=v5litepod-16."
  need_number --retries "$retries"
  need_number --silence "$silence"
  read_train_flags "$@"
  [[ $workdir == gs://?* ]] || refuse "--workdir=$workdir would be lost with the TPU. Give a gs:// folder."
  [ -n "$runtime" ] || choose_runtime
}

choose_runtime() {
  case $type in
    v[234]-*) runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    v5e-*) refuse "gcloud calls that --type=v5litepod-${type#*-}." ;;
    *) refuse "No software version is known for --type=$type. Give --runtime." ;;
  esac
}

# Gathers what the workers need, once, so that editing the checkout does not change a run that is being followed.
# The user's text travels in files, and so never meets a remote shell.
pack() {
  local flag value file bundle=$scratch/nmt-jax-launch
  mkdir -p "$bundle/config" "$bundle/source"
  for flag in "${train_flags[@]}"; do
    value=${flag#*=}
    case $flag in
      --config=*://*) ;;
      --config=*.py | --config=*.json | --config=*.py:*)
        file=$value
        [[ $file == *.py || $file == *.json ]] || file=${file%:*}
        [ -f "$file" ] || refuse "$flag: no such file."
        cp -- "$file" "$bundle/config/"
        flag=--config=config/${value##*/}
        ;;
      --train=* | --dev=*)
        [ ! -e "${value%%,*}" ] || refuse "$flag is on this machine only. Copy it to a bucket, and give its gs:// path."
        ;;
    esac
    printf '%s\0' "$flag"
  done >"$bundle/flags"
  printf '%s' "${workdir%/}" >"$bundle/workdir"
  printf '%s' "$package" >"$bundle/package"
  cp "$here/tpu_worker.sh" "$bundle/"
  [ -n "$package" ] || cp -R "$here"/../{pyproject.toml,requirements.txt,README.md,nmt_jax,configs} "$bundle/source/"
  # Without the variable, macOS adds a ._ file beside each one.
  COPYFILE_DISABLE=1 tar -czf "$scratch/bundle.tgz" --exclude=__pycache__ -C "$scratch" nmt-jax-launch
  run_id=$(find "$bundle/flags" "$bundle/config" -type f -exec cat {} + | cksum | tr -c '0-9\n' -)
  {
    printf '#!/bin/bash\nname=%q zone=%q\n' "$name" "$zone"
    cat "$here/tpu_watchdog.sh"
  } >"$scratch/startup.sh"
}

# gcloud's scp to several workers fails if ssh-agent holds keys, but not gcloud's own. With no agent it goes on.
check_ssh_key() {
  local key=${HOME:-}/.ssh/google_compute_engine fingerprint
  if [ -e "$key" ]; then # Otherwise gcloud makes one, with no passphrase.
    fingerprint=$(ssh-keygen -lf "$key" 2>/dev/null | awk '{ print $2 }') || true
    if [[ $fingerprint && $(ssh-add -l 2>/dev/null) == *"$fingerprint"* ]]; then return; fi
    ssh-keygen -y -P '' -f "$key" >/dev/null 2>&1 </dev/null ||
      refuse "ssh cannot use gcloud's key unattended: it has a passphrase, or is not private. Run: ssh-add $key"
  fi
  unset SSH_AUTH_SOCK
}

cloud() {
  if $dry_run; then show gcloud "$@" "${gcloud_flags[@]}"; else gcloud "$@" "${gcloud_flags[@]}" </dev/null; fi
}

tpu() { cloud compute tpus tpu-vm "$@" --zone="$zone"; }

# One user name, so that a run can be followed from another machine.
on_workers() {
  tpu ssh "nmt@$name" --worker=all --ssh-flag=-oConnectTimeout=15 --ssh-flag=-oServerAliveInterval=30 --command="$1"
}

# Runs a command up to three times.
retry() { "$@" || { sleep 20 && "$@"; } || { sleep 60 && "$@"; }; }

# Sets `state`, which is empty if there is no such TPU. Unlike `describe`, `list` tells that from a failed request.
read_state() {
  local listing owner
  listing=$(tpu list --format='value(name.basename(),state,labels.nmt_jax_run)') || return
  read -r state owner <<<"$(awk -v name="$name" '$1 == name { print $2, $3 }' <<<"$listing")"
  if [[ $state && $action == run && $owner != "$run_id" ]]; then
    refuse "The TPU $name exists, but not for these train flags and this config. Give another --name, or delete it."
  fi
}

create() {
  tpu create "$name" --accelerator-type="$type" --version="$runtime" --labels="nmt_jax_run=$run_id" \
    --metadata-from-file="startup-script=$scratch/startup.sh" ${create_flags[@]+"${create_flags[@]}"}
}

delete() {
  local try
  say "Deleting $name."
  for ((try = 0; try < 15; try++)); do
    if read_state; then
      [ -n "$state" ] || return 0
      tpu delete "$name" && return
    fi
    sleep 60
  done
  say "Could not delete $name, which MAY STILL BE BILLED. Run: $0 delete --name=$name --zone=$zone"
  return 1
}

finish() {
  say "$2"
  if $load_failed; then
    # Neither the TPU nor the checkpoint is at fault, and capacity may be hard to get again.
    retry on_workers 'bash nmt-jax-launch/tpu_worker.sh reset' || true
    say "$name is kept, and BILLED until it deletes itself in 30 minutes. Once the cause is fixed, run the same" \
      "command. To delete it now: $0 delete --name=$name --zone=$zone"
  else
    delete || exit 1
  fi
  exit "$1"
}

install() {
  tpu scp "$scratch/bundle.tgz" "nmt@$name:bundle.tgz" --worker=all &&
    on_workers 'tar -xzf bundle.tgz nmt-jax-launch/tpu_worker.sh && bash nmt-jax-launch/tpu_worker.sh install'
}

# Apart from installing, so that all workers start within the time that JAX waits for them.
start() { on_workers 'bash nmt-jax-launch/tpu_worker.sh start'; }

# Prints the workers' new output. Sets `reports` to a word from each one that answered, and `reached` if all did.
# The word is new, running, lost or an exit status.
poll() {
  local news
  reached=true
  reports=$(on_workers 'bash nmt-jax-launch/tpu_worker.sh poll || echo is new' 2>"$scratch/output" |
    awk '$1 == "is" { printf "%s ", $2 }') || reached=false
  news=$(LC_ALL=C sed -n 's/^| //p' "$scratch/output")
  if [ -n "$news" ]; then
    silent=0
    printf '%s\n' "$news"
  fi
  # nmt-jax says this when something other than damage keeps it from loading a checkpoint.
  if [[ $news == *'No checkpoint was changed.'* ]]; then load_failed=true; fi
  $reached || say "Could not reach every worker: $(tail -n 1 "$scratch/output")"
}

# Whether any or all of the workers' reports match a regular expression.
any() {
  local pattern=" ($1) "
  [[ " $reports" =~ $pattern ]]
}

all() {
  local pattern="^(($1) )+\$"
  $reached && [[ $reports =~ $pattern ]]
}

note_checkpoint() {
  local step
  step=$(cloud storage ls "${workdir%/}/checkpoints/" 2>/dev/null |
    awk -F/ 'NF > 1 && $(NF - 1) ~ /^[0-9]+$/ { print $(NF - 1) }' | sort -n | tail -n 1) || return 0
  [ "${step:-0}" -le "$newest_step" ] || newest_step=$step failures=0 silent=0
}

fail() {
  failures=$((failures + 1))
  [ "$failures" -le "$retries" ] || finish 1 "$1 Giving up: $failures failures with no new checkpoint."
  say "$1 Retry $failures of $retries."
}

# Creates the TPU, or waits a minute if that fails.
provision() {
  say "Creating $name."
  fresh=true load_failed=false
  create 2>&1 | tee "$scratch/output" >&2 && return
  # Waiting is free, so only a request that has never worked, and is not short of capacity, is given up.
  if ! $existed && ! grep -Eiq 'capacity|exhausted|"code": 8' "$scratch/output"; then
    refusals=$((refusals + 1))
    [ "$refusals" -lt 3 ] || finish 2 "Could not create $name. See gcloud's message above."
  fi
  say "Could not create $name. Trying again in a minute."
  sleep 60
}

# Installs the package on all workers and starts them. A TPU on which that fails is replaced.
launch() {
  local status=0
  fresh=false load_failed=false silent=0 unsettled=0
  say "Installing and starting on all workers."
  { retry install && retry start; } 2>&1 | tee "$scratch/output" >&2 || status=$?
  if [ "$status" = 0 ]; then
    started=true
  elif [ "$status" = 3 ] && ! $started; then
    finish 2 "The package does not install. See the messages above."
  elif grep -Eq 'not present in the SSH agent|PERMISSION_DENIED|gcloud auth login' "$scratch/output"; then
    finish 2 "gcloud cannot reach the workers from this machine, and a new TPU would not help. See its message above."
  elif ! $started && $replaced; then
    finish 1 "The workers of a second TPU could not be started either. Check the firewall, and the messages above."
  else
    fail "Could not start the workers."
    replaced=true
    delete || true
  fi
}

# Polls the workers once, and restarts or ends the run if their reports call for it.
# Failing to reach the workers is no reason to act: the fault may be this machine's.
monitor() {
  silent=$((silent + 1))
  poll
  note_checkpoint
  if any running; then started=true; fi
  if all running; then unsettled=0; fi
  if any 2 && $reached && ! any 'new|lost'; then # A missing peer can look like the user's mistake.
    finish 2 "The run needs something fixed. See the error above."
  elif all 0; then
    finish 0 "The run has ended. It is in $workdir."
  elif all new; then
    launch
  elif any '[0-9]+|new|lost'; then
    # The other workers get ten minutes to save, to end or to say what is wrong.
    unsettled=$((unsettled + 1))
    if all '[0-9]+|new|lost' || [ "$unsettled" -gt 10 ]; then
      fail "The run stopped (workers: ${reports% })."
      launch
    fi
  elif [ "$silent" -gt "$silence" ]; then
    fail "The run has been silent for $silence minutes."
    launch
  fi
}

# Acts only on what it finds, and so can be stopped and run again at any moment.
supervise() {
  existed=false fresh=false started=false replaced=false load_failed=false
  failures=0 refusals=0 silent=0 unsettled=0 newest_step=0
  check_ssh_key
  retry read_state || refuse "Could not list the TPUs in $zone. See gcloud's message above."
  trap 'say "$name is left as it is. Run the same command to follow it again, or delete it."; exit 130' INT TERM
  while true; do
    touch "$scratch"/* # macOS removes temporary files after three days without use.
    case $state in
      '') provision ;;
      READY)
        existed=true
        if $fresh; then launch; else monitor; fi
        sleep 60
        ;;
      PREEMPTED | TERMINATED | STOPPED | HIDDEN | UNKNOWN)
        say "$name is $state."
        existed=true failures=0
        delete || true
        ;;
      *)
        say "$name is $state. Waiting."
        silent=$((silent + 1))
        if [ "$silent" -gt "$silence" ] && delete; then silent=0; fi
        sleep 60
        ;;
    esac
    until read_state; do sleep 60; done
  done
}

main() {
  read_options "$@"
  if [ "$action" = delete ]; then
    if $dry_run; then tpu delete "$name"; else retry read_state && delete; fi
    exit
  fi
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  pack
  $dry_run || supervise
  create && install && start
  printf '# Each worker runs: '
  show nmt-jax train "${train_flags[@]}"
  tpu delete "$name"
  exit
}

main "$@"
