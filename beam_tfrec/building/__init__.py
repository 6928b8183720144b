"""The steps of a build, as plain functions. `transforms.job` wires them into a Beam job."""
