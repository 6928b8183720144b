# The launcher's image is the workers' with another entry point, so their libraries are the same.
# Build both from the project's root.
# Beam and Python must be those of whatever launches the job, or every bundle fails.
ARG BEAM_VERSION
ARG PYTHON_VERSION
FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS worker
ARG BEAM_VERSION
ARG EXTRAS=array-record,aws,azure,gcp,medical
COPY setup.py pyproject.toml README.md /template/
COPY beam_tfrec /template/beam_tfrec
RUN pip install --no-cache-dir "/template[${EXTRAS}]" "apache-beam==${BEAM_VERSION}"

FROM worker AS launcher
COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY pipelines/dataflow/launcher.py /launcher/launcher.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/launcher/launcher.py
ENTRYPOINT ["/opt/google/dataflow/python_template_launcher"]
