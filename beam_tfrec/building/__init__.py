"""The steps of a build, as plain functions. `transforms.job` wires them into a Beam job.

A folder for each phase: survey, plan, write and publish. `reuse` is what they take from earlier
builds.
"""
