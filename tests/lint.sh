#!/usr/bin/env bash
# Checks style, types and import layers. Run from the repository root with .venv/bin on PATH.
set -euo pipefail

ruff check .
ruff format --check .
find bias_decoder tests -name '*.cc' -o -name '*.h' | xargs clang-format --dry-run --Werror
mypy
lint-imports --no-cache | tail -n 20
