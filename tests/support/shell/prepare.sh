#!/usr/bin/env bash
# Builds and installs ahead of time what the later suites of a full run will need. A step may fail:
# the suite that needs it then repeats it, and reports the failure.
steps=(
    'build_preset sanitize'
    '! uses_apt || want_packages hosts package deploy slurm c browser bench lint'
    'build_preset races'
    'source tests/support/shell/wheel.sh; use_wheel'
    use_oldest_python
)
for step in "${steps[@]}"; do
    bash -euo pipefail -c "source tests/support/shell/suite.sh; $step"
done
