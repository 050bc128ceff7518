# Every metric against scikit-learn, SciPy or its definition, and the parser under a fuzzer.
# shellcheck shell=bash
need_packages fuzz
use_pytest
pytest -q tests/metrics

clang -std=c11 -D_GNU_SOURCE -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I. -Icommon/include -o build/tests/fuzz_parse tests/fuzz/parse.c \
    common/metrics/parse/*.c common/base/{buffer,error,text}.c \
    build/common/{metrics,table,compute,columns,base}/*.a -lm
# Each metric's form gives it a call to start from, and each word of the manual one to try.
corpus=build/fuzz-corpus
rm -rf "$corpus" && mkdir "$corpus"
muster eval --list | sed 's/;/,/; s/=/=1/g' | split --lines 1 - "$corpus/"
grep -oE '[a-z_0-9]+=[a-z0-9.-]*' docs/metrics.md | sed 's/.*/", &"/' >build/fuzz-words
build/tests/fuzz_parse -seed=1 -runs="${FUZZ_RUNS:-100000}" -max_len=1024 \
    -dict=build/fuzz-words -artifact_prefix=build/ "$corpus" 2>build/fuzz.log ||
    { tail -n 60 build/fuzz.log >&2 && exit 1; }
tail -n 1 build/fuzz.log
