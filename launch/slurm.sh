#!/usr/bin/env bash
# Submits a training job to Slurm's GPU nodes. See docs/launch.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR source=common.sh
. "$here/common.sh"

usage() {
  cat <<'END'
usage: slurm.sh --gpus-per-node=[TYPE:]N [OPTIONS] [SBATCH FLAGS] -- --workdir=FOLDER [TRAIN FLAGS]

Submits a job with one task for each GPU. It is requeued, and resumes, until the run ends.

  --retries=N   requeues allowed after crashes with no new checkpoint between them (default: 3)
  --dry-run     print the sbatch command, and submit nothing

Any other flag, such as --nodes=2, --time=12:00:00 or --partition=gpu, goes to sbatch.
The job asks for 32 GB of host memory for each GPU, unless --mem, --mem-per-cpu or --mem-per-gpu is given.
END
}

gpus='' retries=3 dry_run=false
memory_given=${SBATCH_MEM_PER_NODE:-}${SBATCH_MEM_PER_CPU:-}${SBATCH_MEM_PER_GPU:-}
# SIGTERM goes straight to the tasks, five minutes before the time limit. Sent to srun, it would kill them unsaved.
sbatch_flags=(--job-name=nmt-jax --nodes=1 --cpus-per-task=4 --requeue --open-mode=append --signal=TERM@300)
while [ $# -gt 0 ]; do
  case $1 in
    --gpus-per-node=*) gpus=${1#*=} ;;
    --retries=*) retries=${1#*=} ;;
    --dry-run) dry_run=true ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    # Slurm may hide a task's GPU from the other tasks of its node, and NCCL then fails to connect them.
    --ntasks* | -n* | --gpus* | -G* | --gpu-bind* | --gres=*gpu*) refuse "Write --gpus-per-node=N instead of $1." ;;
    --mem | --mem=* | --mem-per-*) memory_given=$1 && sbatch_flags+=("$1") ;;
    *) sbatch_flags+=("$1") ;;
  esac
  shift
done
[ -n "$gpus" ] || refuse "Give --gpus-per-node=N. See --help."
need_number --gpus-per-node "${gpus##*:}"
need_number --retries "$retries"
read_train_flags "$@"
# A cluster's default is often 1 or 2 GB a core, too little to compile and to stage a checkpoint.
# sbatch refuses two kinds of request for memory, so ours cannot be left for the user's to override.
[ -n "$memory_given" ] || sbatch_flags+=("--mem=$((32 * ${gpus##*:}))G")

program=$(PATH=$PATH:$here/../.venv/bin && command -v nmt-jax) ||
  refuse "nmt-jax is not on the PATH. Activate an environment that has it, and that the nodes can read."
[[ $program == /* ]] || program=$PWD/$program
submit=(sbatch "${sbatch_flags[@]}" --gpus-per-node="$gpus" --ntasks-per-node="${gpus##*:}"
  "$here/slurm_job.sh" "$retries" "$workdir" "$program" train "${train_flags[@]}")
if $dry_run; then
  show "${submit[@]}"
else
  command -v sbatch >/dev/null || refuse "sbatch is not on the PATH. Run this on the cluster's login node."
  "${submit[@]}"
fi
