#!/usr/bin/env bash
# The part of tpu.sh that runs on each worker. gcloud repeats a command whose connection drops, so each may run twice.
set -euo pipefail
cd "$(dirname "$0")"

running() { [ ! -e status ] && [ -s pid ] && kill -0 "$(cat pid)" 2>/dev/null; }

# Makes the worker report "new". A process that is still here has hung or lost its peers, and so cannot save.
reset() {
  if running; then kill -KILL -- "-$(cat pid)" || true; fi
  rm -f pid status
}

install() {
  reset
  rm -rf config source venv
  tar -xzf ../bundle.tgz -C ..
  # Otherwise systemd removes the user's shared memory whenever an ssh session ends.
  sudo -n loginctl enable-linger "$(id -un)" || true
  local what=(--constraint source/requirements.txt './source[tpu,tfds]')
  if [ -s package ]; then what=(-- "$(cat package)"); fi
  # The image's Python may be too old, and uv fetches its own.
  { [ -x tools/bin/uv ] || python3 -m pip install --quiet --target tools uv; } &&
    tools/bin/uv venv --quiet --python 3.12 venv &&
    tools/bin/uv pip install --quiet --python venv/bin/python "${what[@]}" || exit 3
}

start() {
  [ ! -e pid ] || return 0
  set -m # Gives the job a process group of its own.
  nohup bash tpu_worker.sh train >>output.log 2>&1 </dev/null &
  echo $! >pid
}

train() {
  local flag flags=() status=0
  while IFS= read -r -d '' flag; do flags+=("$flag"); done <flags
  trap : TERM # Outlives a SIGTERM, to record how the run ends.
  PYTHONUNBUFFERED=1 venv/bin/nmt-jax train "${flags[@]}" || status=$?
  echo "$status" >status.new
  mv status.new status
  # The disk may be gone before anyone reads the error.
  [ "$status" = 0 ] || gcloud storage cp output.log "$(cat workdir)/launch/$(uname -n).log" --quiet >/dev/null 2>&1
}

poll() {
  local report=new shown=0 lines
  touch seen || true # The disk may be full.
  if running; then
    report=running
  elif [ -e status ]; then
    report=$(cat status)
  elif [ -e pid ]; then
    report=lost
  fi
  echo "is $report"
  [ -e output.log ] || return 0
  if [ -s shown ]; then shown=$(cat shown); fi
  lines=$(($(wc -l <output.log)))
  LC_ALL=C awk -v from="$shown" -v to="$lines" 'NR > from && NR <= to { print "| " $0 }' output.log >&2 || true
  echo "$lines" >shown || true
}

"$1"
