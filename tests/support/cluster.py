"""A Flink cluster of hosts that share nothing but a network and the job server's artifacts.

It must run in a network namespace of its own, as `make test-cluster` arranges. This process is the
launcher's host. Each other host has its own network, processes and temporary folder, and cannot
see the project. A worker starts as in Beam's image: `boot` fetches and installs what was staged.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.data import ROOT, put

TOOLS = ROOT / ".tools"
NAMES = ["launcher", "store", "jobmanager", "worker1", "worker2", "worker3"]
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, 1)}
KEY, SECRET = "testing", "testing-secret"
OPENED = "lang nio util util.concurrent util.concurrent.atomic"
FLINK_CONF = f"""
jobmanager.rpc.address: {ADDRESSES["jobmanager"]}
rest.address: {ADDRESSES["jobmanager"]}
classloader.resolve-order: parent-first
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 5
restart-strategy.fixed-delay.delay: 2 s
jobmanager.execution.failover-strategy: full
heartbeat.interval: 3000
heartbeat.timeout: 25000
pekko.ask.timeout: 60 s
taskmanager.network.sort-shuffle.min-buffers: 64
taskmanager.numberOfTaskSlots: 1
taskmanager.cpu.cores: 1
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.task.heap.size: 512m
taskmanager.memory.task.off-heap.size: 128m
taskmanager.memory.network.min: 128m
taskmanager.memory.network.max: 128m
taskmanager.memory.managed.size: 256m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
"""


def run(line):
    subprocess.run(shlex.split(line), check=True)


def wait_until(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.2)
    return result


class Host:
    def __init__(self, name, folder):
        self.name, self.address, self.home = name, ADDRESSES[name], folder / name
        self.tmp, self._artifacts, self._processes = self.home / "tmp", folder / "artifacts", []
        self.tmp.mkdir(parents=True)
        put(self.home / "flink-conf.yaml", f"{FLINK_CONF}taskmanager.host: {self.address}\n")
        lines = (f"{address} {name}\n" for name, address in ADDRESSES.items())
        put(self.home / "hosts", "127.0.0.1 localhost\n" + "".join(lines))
        self._network = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        network = f"/proc/{self._network.pid}/ns/net"
        wait_until(lambda: os.readlink(network) != os.readlink("/proc/self/ns/net"), "a namespace")
        self._enter = f"nsenter --net={network}"
        run(f"ip link add {name} type veth peer name eth0 netns {self._network.pid}")
        run(f"ip link set {name} master switch up")
        for line in ("link set lo up", f"addr add {self.address}/24 dev eth0", "link set eth0 up"):
            run(f"{self._enter} ip {line}")

    def start(self, *command, **environment):
        seen = {"home": self.home, "tools": TOOLS / "cluster", "artifacts": self._artifacts}
        seen |= {"jars": Path(sys.prefix).parent / "jars", "minio": TOOLS / "minio"}
        script = [f"hostname {self.name}", "mount -t tmpfs none /mnt"]
        for name, path in seen.items():
            script += [f"mkdir /mnt/{name}", f"mount --bind {shlex.quote(str(path))} /mnt/{name}"]
        script += [f"mount -t tmpfs none {shlex.quote(str(ROOT))}", "cd /mnt/home"]
        script += ["mount --bind tmp /tmp", "mount --bind hosts /etc/hosts", 'exec "$@"']
        isolated = f"{self._enter} unshare --mount --uts --pid --fork --kill-child --mount-proc"
        environment |= {"PATH": f"/mnt/home/venv/bin:{os.defpath}:/usr/sbin", "HOME": "/tmp"}
        environment |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
        with open(self.home / "log", "ab") as log:
            words = [*isolated.split(), "sh", "-ec", "\n".join(script), "sh", *command]
            self._processes.append(subprocess.Popen(words, stdout=log, stderr=log, env=environment))

    def start_java(self, main, *arguments, **environment):
        # These jobs are short, so compiling less is quicker.
        java = [os.path.realpath(shutil.which("java")), "-Xmx1g", "-XX:TieredStopAtLevel=1"]
        java += [f"--add-opens=java.base/java.{it}=ALL-UNNAMED" for it in OPENED.split()]
        environment["FLINK_CONF_DIR"] = "/mnt/home"
        self.start(*java, "-cp", "/mnt/jars/*", f"org.apache.{main}", *arguments, **environment)

    def kill(self):
        """Everything on it dies at once, as in a power cut."""
        while self._processes:
            (process := self._processes.pop()).kill()
            process.wait()

    def set_cable(self, state):
        run(f"ip link set {self.name} {state}")

    def is_listening(self, port):
        with suppress(OSError), socket.create_connection((self.address, port), 1):
            return True
        return False

    def close(self):
        self.kill()
        self._network.kill()
        self._network.wait()


class Cluster:
    def __init__(self, hosts):
        self.store, self.jobmanager, *self.workers = hosts
        self.endpoint = f"http://{self.store.address}:9000"

    def flags(self, parallelism=3, endpoint=None):
        return [
            "--runner=PortableRunner",
            f"--job_endpoint={self.jobmanager.address}:8099",
            f"--artifact_endpoint={self.jobmanager.address}:8098",
            "--environment_type=PROCESS",
            "--environment_options=process_command=/mnt/tools/container",
            "--environment_cache_millis=30000",
            f"--parallelism={parallelism}",
            *self.store_flags(endpoint),
        ]

    def store_flags(self, endpoint=None):
        keys = [f"--s3_access_key_id={KEY}", f"--s3_secret_access_key={SECRET}"]
        return [f"--s3_endpoint_url={endpoint or self.endpoint}", *keys]

    def start_store(self):
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off"}
        self.store.start("/mnt/minio/bin/minio", "server", "/mnt/home/data", **settings)
        wait_until(lambda: self._ask(f"{self.endpoint}/minio/health/cluster") is not None, "MinIO")

    def start_worker(self, host):
        main = "flink.runtime.taskexecutor.TaskManagerRunner"
        # The host has the libraries already, as a worker's image would, and no package index.
        settings = {"RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT": "1", "PIP_NO_INDEX": "1"}
        host.start_java(main, "-c", "/mnt/home", **settings)

    def overview(self):
        return json.loads(self.ask_flink("overview") or "{}")

    def ask_flink(self, path):
        return self._ask(f"http://{self.jobmanager.address}:8081/{path}")

    def wait_until_idle(self):
        def is_idle():
            found = self.overview()
            return (found.get("slots-available"), found.get("jobs-running")) == (3, 0)

        wait_until(is_idle, "three free slots")

    def _ask(self, url):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(url, timeout=5) as answer:
            return answer.read()
        return None


def environment(cluster):
    """For the launcher's host."""
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    keys |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    return keys | {"AWS_ENDPOINT_URL": cluster.endpoint, "no_proxy": ",".join(ADDRESSES.values())}


def _copy_libraries(host):
    """This environment, without this package."""
    run(f"cp -al {shlex.quote(sys.prefix)} {shlex.quote(str(host.home / 'venv'))}")
    for path in host.home.glob("venv/lib/*/site-packages/*beam_tfrec*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def cluster():
    """The hosts' logs stay in .tools/hosts until the next run."""
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == [], "not isolated"
    shutil.rmtree(folder := TOOLS / "hosts", ignore_errors=True)
    (folder / "artifacts").mkdir(parents=True)
    for line in ("link set lo up", "link add switch type bridge", "link set switch up"):
        run(f"ip {line}")
    run(f"ip addr add {ADDRESSES['launcher']}/24 dev switch")
    with ExitStack() as stack:
        hosts = []
        for name in NAMES[1:]:
            hosts.append(Host(name, folder))
            stack.callback(hosts[-1].close)
        made = Cluster(hosts)
        main = "flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint"
        made.jobmanager.start_java(main, "-c", "/mnt/home")
        made.jobmanager.start_java(
            "beam.runners.flink.FlinkJobServerDriver",
            f"--flink-master={made.jobmanager.address}:8081",
            f"--job-host={made.jobmanager.address}",
            *(
                "--flink-conf-dir=/mnt/home",
                "--artifacts-dir=/mnt/artifacts",
                "--expansion-port=-1",
            ),
        )
        (made.store.home / "data/bucket").mkdir(parents=True)
        made.start_store()
        for host in made.workers:
            _copy_libraries(host)
            made.start_worker(host)
        wait_until(lambda: made.jobmanager.is_listening(8099), "the job server")
        made.wait_until_idle()
        yield made
