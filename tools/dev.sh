#!/bin/sh
# Sets up .venv on first use, then runs the demo, the tests or the linters in it.
#   sh tools/dev.sh demo|test|lint [ARGUMENTS...]
set -eu
cd "$(dirname "$0")/.."
if ! cmp -s setup.cfg .venv/installed.cfg; then
    "${PYTHON:-python3}" -m venv .venv
    .venv/bin/pip install --quiet "torch==${TORCH_VERSION:-2.13.0}" --editable ".[dev]"
    cp setup.cfg .venv/installed.cfg
fi
task=${1:-}
[ $# -eq 0 ] || shift
case $task in
demo) exec .venv/bin/x3d demo "$@" ;;
test) OMP_WAIT_POLICY=PASSIVE exec .venv/bin/pytest -n 2 --dist worksteal "$@" ;;
lint) .venv/bin/ruff check . && .venv/bin/ruff format --check . && .venv/bin/mypy ;;
*) echo "usage: $0 demo|test|lint [ARGUMENTS...]" >&2 && exit 2 ;;
esac
