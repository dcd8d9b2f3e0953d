#!/bin/bash
# What the guest runs. It judges nothing: the test on the host reads what it leaves in /results.
export PATH=/usr/local/bin:/usr/bin:/bin HOME=/root
mkdir -p "$HOME"
cd "$HOME" || exit

uname -r >/results/release
ls /sys/class/net >/results/interfaces
/terrarium doctor --json >/results/doctor.json
# With `CI` set, a case that cannot run fails.
CI=1 /cases confinement:: --test-threads 1 --show-output >/results/cases.log 2>&1

sync
echo o >/proc/sysrq-trigger
# The power goes off a moment later, and the first process must not end before that.
sleep infinity
