#!/bin/sh
# On a GPU machine: check the kernels, run the GPU tests and the benchmark, and write it all to OUT.
# It needs no network. Without a checkout of the X-3D authors' code it times our models alone.
#   sh tools/gpu_report.sh OUT [AUTHORS [ROOMS]]
set -u
out=$(realpath -m "${1:?usage: $0 OUT [AUTHORS [ROOMS]]}") authors=${2:+$(realpath "$2")}
rooms=${3:+$(realpath "$3")}
python=${PYTHON:-python} status=0
cd "$(dirname "$0")/.." && mkdir -p "$out" || exit 1
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
"$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch sees no GPU")' || exit 1

step() { # NAME SECONDS COMMAND...; the limits add up to less than eight minutes
    name=$1 limit=$2
    shift 2
    timeout "$limit" "$@" >"$out/$name.txt" 2>&1 || { status=1 && echo "$name FAILED or ran out of time"; }
    tail -n 30 "$out/$name.txt"
}

step doctor 50 "$python" -m x3d_plugin doctor
step tests 270 "$python" -m pytest -q -m gpu -k "not ahead_of_time"
if [ -n "$authors" ]; then
    step benchmark 150 "$python" tools/benchmark.py --device cuda --authors "$authors" \
        ${rooms:+--rooms "$rooms"} --train 8 24000 --infer 16 15000 --loader-fps --rounds 2 \
        --json "$out/benchmark.json" \
        scannet/pointmetabase-l-x3d scannet/pointmetabase-l s3dis/pointmetabase-l-x-3d
else
    step benchmark 150 "$python" -m x3d_plugin bench --clouds 8 --points 24000 --baseline \
        --json "$out/benchmark.json" \
        scannet/semseg-x3d-pointmetabase-l-authors s3dis/semseg-x3d-pointmetabase-l-authors
fi
exit $status
