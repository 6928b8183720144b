"""Sends every new record of a build through small tasks, however cheap it is."""

from contextlib import contextmanager

import pytest

from beam_tfrec.building.plan import task_size
from beam_tfrec.building.spec import BuildSpec


@contextmanager
def in_small_tasks(records_in_a_task=2, stages_samples=False):
    def may_have(spec):
        return not (spec.options.makes_records_early or spec.options.running.dry_run)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BuildSpec, "may_have_small_tasks", property(may_have))
        patch.setattr(
            task_size,
            "records_in_a_task",
            lambda spec, *_: records_in_a_task if may_have(spec) else 0,
        )
        patch.setattr(task_size, "is_worth_staging", lambda *_: stages_samples)
        yield
