"""Follows a job on Dataflow, which runs and bills whether or not anyone is watching.

Beam's own waiting says all of this only in its log, and cannot tell a job that has failed from one
that it has lost sight of.
"""

import sys
import time
from datetime import datetime
from typing import TYPE_CHECKING

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.runners.runner import PipelineState

from beam_tfrec import events
from beam_tfrec.errors import Error, RunError
from beam_tfrec.runners.failures import last_line, our_error_in

if TYPE_CHECKING:
    from apache_beam.runners.dataflow.dataflow_runner import DataflowPipelineResult, DataflowRunner

POLL_SECONDS = 5.0
# Beam's client has already tried each poll for minutes, if the fault was the service's.
_FAILED_POLLS = 3
# Why a job failed is often told half a minute after that it failed.
_POLLS_FOR_A_CAUSE = 10


class DataflowJob:
    """Follows a job that has been submitted to Dataflow."""

    def __init__(
        self, result: "DataflowPipelineResult", runner: "DataflowRunner", options: PipelineOptions
    ) -> None:
        self.has_ended = False
        self._result = result
        self._runner = runner
        self._seen: set[str] = set()
        self._newest: datetime | None = None
        self._errors: list[str] = []
        cloud, job = options.view_as(GoogleCloudOptions), result.job_id()
        self._job = events.Submitted(
            job,
            f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job}"
            f"?project={cloud.project}",
            f"gcloud dataflow jobs cancel {job} --project {cloud.project} --region {cloud.region}",
        )

    def wait(self) -> None:
        """Returns if the job succeeds. After an error, `has_ended` says whether it is over."""
        try:
            _tell(self._job)
            state = self._final_state()
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"Dataflow job {self._job.job_id} is still running, and billing. {self._choices()}"
            )
            raise
        self.has_ended = True
        if state != PipelineState.DONE:
            raise self._failure(state)

    def _final_state(self) -> str:
        failed_polls = 0
        while True:
            try:
                state: str = self._result.state
            except Exception as fault:
                if (failed_polls := failed_polls + 1) == _FAILED_POLLS:
                    raise RunError(
                        f"Dataflow no longer says how job {self._job.job_id} is doing: "
                        f"{_in_short(str(fault))}\nThe job may still be running and billing, so "
                        f"do not start another. {self._choices()}"
                    ) from fault
            else:
                failed_polls = 0
                self._read_messages()
                if PipelineState.is_terminal(state):
                    return state
            time.sleep(POLL_SECONDS)

    def _choices(self) -> str:
        return (
            "Left alone, it finishes by itself.\n"
            f"  watch:  {self._job.console}\n  cancel: {self._job.cancel_command}"
        )

    def _failure(self, state: str) -> Error:
        job, console = self._job.job_id, self._job.console
        if state != PipelineState.FAILED:
            return RunError(f"Dataflow job {job} was {state.lower()}. See {console}")
        for _ in range(_POLLS_FOR_A_CAUSE):
            if self._errors:
                break
            time.sleep(POLL_SECONDS)
            self._read_messages()
        if ours := next(filter(None, map(our_error_in, reversed(self._errors))), None):
            return ours
        # A traceback says more than the summary that follows it.
        causes = [text for text in self._errors if "Traceback" in text] or self._errors
        cause = _in_short(causes[-1]) if causes else "it gave no reason."
        return RunError(f"Dataflow job {job} failed: {cause}\nSee {console}")

    def _read_messages(self) -> None:
        """Reads the job's messages, the only place that tells of quotas or of failed starts."""
        try:
            since, page = self._newest, None
            while True:
                messages, page = self._runner.dataflow_client.list_messages(
                    self._job.job_id,
                    start_time=since,
                    page_token=page,
                    minimum_importance="JOB_MESSAGE_WARNING",
                )
                for message in messages:
                    self._newest = message.time or self._newest
                    is_error = message.message_importance.name == "JOB_MESSAGE_ERROR"
                    self._pass_on(message.message_text, is_error)
                if not page:
                    return
        except Exception as fault:
            # The job's fate does not depend on its messages.
            self._pass_on(f"Its messages cannot be read ({type(fault).__name__}).", False)

    def _pass_on(self, text: str, is_error: bool) -> None:
        if text not in self._seen:
            self._seen.add(text)
            if is_error:
                self._errors.append(text)
            _tell(events.Notice(f"Dataflow: {_in_short(text)}"))


def _in_short(text: str) -> str:
    return last_line(text if "Traceback" in text else " ".join(text.split()))


def _tell(event: events.Submitted | events.Notice) -> None:
    """A program that shows no progress must still learn that it has started something costly."""
    if events.listeners:
        events.emit(event)
    else:
        print(event.text if isinstance(event, events.Notice) else event, file=sys.stderr)
