#!/usr/bin/env bash
# Starts Flink and Beam's job server on loopback, builds and validates the demo there, and stops.
#
#   run.sh [--only-tools] [COMMAND...]
#
# Flink runs inside the job server. With --only-tools nothing is started, and only fetched.
# A COMMAND runs in place of the demo, and finds the flags for the runner in $FLINK_FLAGS.
# It has no network.
# Needs Java 11 or 17, Maven, and Python 3.11 or later.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
beam=$(sed -n 's|.*<beam.version>\(.*\)</beam.version>.*|\1|p' "$here/pom.xml")
tools=$root/.tools/flink-$beam

if [ ! -e "$tools/ready" ] || [ "$root/setup.py" -nt "$tools/ready" ]; then
  echo "Fetching Beam $beam and its Flink runner into $tools" >&2
  mvn -B -q -f "$here/pom.xml" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$tools/jars"
  "${PYTHON:-python3}" -m venv "$tools/venv"
  "$tools/venv/bin/python" -m pip install -q -e "${root}[aws,video]" "apache-beam==$beam" pytest
  touch "$tools/ready"
fi
export PATH=$tools/venv/bin:$PATH
if [ "${1:-}" = --only-tools ]; then
  shift
  exec "$@"
fi

# Beam's servers listen on every interface, with no authentication, whatever host they are given.
# So all runs in a network namespace that has loopback alone, where the system allows one.
isolated=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh)
if [ -z "${FLINK_IS_ISOLATED:-}" ]; then
  if "${isolated[@]}" true 2>/dev/null; then
    FLINK_IS_ISOLATED=1 exec "${isolated[@]}" "$0" "$@"
  fi
  echo "No network namespace: other machines may reach Beam's ports while this runs." >&2
fi

work=$(mktemp -d)
started=()
trap 'kill "${started[@]}" 2>/dev/null; wait; rm -rf "$work"' EXIT

free_port() {
  python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

start_java() {
  local log=$tools/$1.log
  shift
  java -Xmx1g -Djava.io.tmpdir="$work" -cp "$tools/jars/*" \
    --add-opens=java.base/java.{lang,nio,util,util.concurrent,util.concurrent.atomic}=ALL-UNNAMED \
    "$@" >"$log" 2>&1 &
  started+=($!)
}

await_port() {
  for _ in $(seq 300); do
    (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null && return
    sleep 0.3
  done
  echo "Flink did not start. See the logs in $tools" >&2
  exit 1
}

for setting in jobmanager.{rpc.address,bind-host} taskmanager.{host,bind-host} rest.{address,bind-address}; do
  echo "$setting: 127.0.0.1"
done >"$work/flink-conf.yaml"
# docs/runners.md explains these.
cat >>"$work/flink-conf.yaml" <<CONF
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 2
restart-strategy.fixed-delay.delay: 8 s
jobmanager.execution.failover-strategy: full
taskmanager.network.sort-shuffle.min-buffers: 64
CONF
export FLINK_CONF_DIR=$work

job_port=$(free_port)
start_java job-server org.apache.beam.runners.flink.FlinkJobServerDriver \
  --flink-master='[local]' --flink-conf-dir="$work" --artifacts-dir="$work/artifacts" \
  --job-host=127.0.0.1 --job-port="$job_port" --artifact-port=0 --expansion-port=-1
await_port "$job_port"

export FLINK_FLAGS="--runner=PortableRunner --job_endpoint=127.0.0.1:$job_port
  --environment_type=LOOPBACK --experiments=use_loopback_process_worker=true
  --environment_cache_millis=3000 --parallelism=2"

if [ $# -gt 0 ]; then
  "$@"
else
  manifest=$(python "$root/pipelines/sample.py" demo/images)
  # shellcheck disable=SC2086
  beam-tfrec build "$manifest" --output demo/flink --num-shards 4 $FLINK_FLAGS
  # shellcheck disable=SC2086
  beam-tfrec validate demo/flink $FLINK_FLAGS
fi
