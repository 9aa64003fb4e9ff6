#!/usr/bin/env bash
# From DATA/train/<class>/ and DATA/val/<class>/ to a head, an agent and a comparison.
# Usage: examples/own_classes.sh DATA OUT [BACKBONE] [FLAGS FOR train-agent…]
set -euo pipefail
data=$1 out=$2

# The head sees several kinds of layout, so that it favours no policy.
ave transfer --data "$data" --model "${3:-elastic-vit-b}" --policies grid,edge,random --budgets 16,49 --out "$out/head"
ave train-agent --data "$data" --model "$out/head" --preset photos --out "$out/agent" "${@:4}"
ave compare --data "$data" --model "$out/head" --budgets 16 --tune-on "$data" --out "$out/compare" \
    --policies "grid,zoom,fixed,edge,$out/agent,shuffled:$out/agent"
