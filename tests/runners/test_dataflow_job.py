"""The launcher against a stand-in for Dataflow's API, reached through Beam's own client."""

import _thread
import json
import signal
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

import beam_tfrec
from beam_tfrec import events
from beam_tfrec.cli.main import main
from beam_tfrec.dataset.upkeep import lock
from beam_tfrec.runners import dataflow
from tests.support.data import build

JOB = "2031-01-02_03_04_05-678"
CONSOLE = f"https://console.cloud.google.com/dataflow/jobs/us-central1/{JOB}?project=demo"
CANCEL = f"gcloud dataflow jobs cancel {JOB} --project demo --region us-central1"
QUOTA = "Quota 'CPUS' exceeded.\nLimit: 24.0 in region us-central1."


class Service(ThreadingHTTPServer):
    """Each poll takes the next of `script`: a state, an HTTP status, or a function that gives one.

    The last is repeated. As a real job's first step would, a new job takes the dataset's lock.
    """

    def __init__(self, folder, launch):
        super().__init__(("127.0.0.1", 0), Api)
        self.launch = launch
        self.root = f"gs://bucket/{uuid.uuid4().hex}"
        self.script, self.messages, self.jobs = [], [], []
        self.flags = ["--runner=DataflowRunner", "--project=demo", "--region=us-central1"]
        self.flags += [f"--dataflow_endpoint=http://localhost:{self.server_port}", "--no_auth"]
        self.flags += [f"--staging_location={folder}", f"--temp_location={folder}"]

    def say(self, importance, text):
        time = f"2031-01-02T03:04:{len(self.messages):02}Z"
        message = {"messageImportance": f"JOB_MESSAGE_{importance}", "messageText": text}
        self.messages.append(message | {"time": time})

    def build(self, *flags):
        return main(["build", "gs://bucket/m.csv", "--output", self.root, *self.flags, *flags])


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.jobs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        lock.Lock.take(self.server.root, self.server.launch)
        self.answer(200, {"id": JOB})

    def do_GET(self):
        address, script = urlsplit(self.path), self.server.script
        if address.path.endswith("/messages"):
            return self.list_messages(parse_qs(address.query))
        step = script.pop(0) if len(script) > 1 else script[0]
        step = step() if callable(step) else step
        if isinstance(step, int):
            return self.answer(step, {"error": {"code": step, "message": "Access was revoked."}})
        return self.answer(200, {"id": JOB, "currentState": f"JOB_STATE_{step}"})

    def list_messages(self, query):
        """One on each page."""
        if self.server.messages is None:
            return self.answer(403, {"error": {"code": 403, "message": "No."}})
        since, page = query.get("startTime", [""])[0], int(query.get("pageToken", [0])[0])
        rest = [it for it in self.server.messages if it["time"] >= since][page:]
        token = str(page + 1) if rest[1:] else ""
        return self.answer(200, {"jobMessages": rest[:1], "nextPageToken": token})

    def answer(self, status, body):
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def service(gcs_server, tmp_path, monkeypatch):
    launch = lock.LauncherProcess.here()
    monkeypatch.setattr(lock.LauncherProcess, "here", lambda: launch)
    monkeypatch.setattr(dataflow, "POLL_SECONDS", 0.01)
    with Service(tmp_path, launch) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_job_is_named_and_its_warnings_are_passed_on_once(service, photos, capsys):
    def do_the_work():
        build(photos.manifest, service.root)
        return "DONE"

    service.say("WARNING", QUOTA)
    service.say("WARNING", "Autoscaling is limited.")
    service.script = ["PENDING", 403, "RUNNING", 403, 403, "RUNNING", do_the_work]
    assert service.build("--dry_run=false") == 0
    stdout, stderr = capsys.readouterr()
    assert f"Submitted job {JOB}\n  watch:  {CONSOLE}\n  cancel: {CANCEL}\n" in stderr
    assert stderr.count("warning: Dataflow: Quota 'CPUS' exceeded. Limit: 24.0") == 1
    assert stderr.count("warning: Dataflow: Autoscaling is limited.") == 1
    assert "12" in stdout
    assert len(service.jobs) == 1


@pytest.mark.parametrize(
    ("cause", "status", "message"),
    [
        (QUOTA, 3, f"Dataflow job {JOB} failed: Quota 'CPUS' exceeded."),
        ("Traceback:\n  File x\nKeyError: 1", 3, f"Dataflow job {JOB} failed: KeyError: 1\nSee "),
        ("Traceback:\n  File x\nbeam_tfrec.errors.UsageError: m.csv:2: bad.", 2, "m.csv:2: bad."),
    ],
)
def test_a_failed_job_gives_its_cause_and_frees_the_lock(service, capsys, cause, status, message):
    service.say("ERROR", cause)
    if "Traceback" in cause:
        service.say("ERROR", "Workflow failed. A work item was attempted 4 times.")
    service.script = ["RUNNING", "FAILED"]
    assert service.build() == status
    assert f"error: {message}" in capsys.readouterr().err
    assert not lock.is_held(service.root)


def test_a_cancelled_job_says_so_and_holds_the_lock_until_it_has_stopped(service, capsys):
    held = []
    service.messages = None
    service.script = ["CANCELLING", lambda: held.append(lock.is_held(service.root)) or "CANCELLED"]
    assert service.build() == 3
    stderr = capsys.readouterr().err
    assert f"error: Dataflow job {JOB} was cancelled. See {CONSOLE}" in stderr
    assert "warning: Dataflow: Its messages cannot be read" in stderr
    assert (held, lock.is_held(service.root)) == ([True], False)


def test_a_job_that_is_lost_from_sight_keeps_its_lock(service, capsys, monkeypatch):
    """From Python, where nothing shows progress."""
    monkeypatch.setattr(events, "listeners", [])
    service.script = ["RUNNING", 403]
    with pytest.raises(beam_tfrec.RunError, match="may still be running and billing") as raised:
        beam_tfrec.build("gs://bucket/m.csv", service.root, pipeline_options=service.flags)
    assert "Access was revoked" in str(raised.value)
    assert CANCEL in str(raised.value)
    assert f"Submitted job {JOB}" in capsys.readouterr().err
    assert lock.is_held(service.root)


def test_ctrl_c_says_that_the_job_goes_on(service, capsys):
    service.script = ["RUNNING", lambda: _thread.interrupt_main() or "RUNNING", "RUNNING"]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert service.build() == 130
    finally:
        signal.signal(signal.SIGINT, handler)
    error = capsys.readouterr().err.partition("error: ")[2]
    assert error.startswith(f"Stopped waiting. Dataflow job {JOB} is still running, and billing.")
    assert CANCEL in error
    assert lock.is_held(service.root)
