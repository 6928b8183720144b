"""The steps of a build, as plain functions. `transforms.job` wires them into a Beam job.

There is a folder for each phase: input_stats, choose, plan, derived, write and publish. `reuse`
holds what they take from earlier builds.
"""
