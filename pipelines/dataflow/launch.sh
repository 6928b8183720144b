#!/usr/bin/env bash
# Builds the Flex Template, then starts a job from it. The job validates and publishes by itself.
#
#   PROJECT=p REGION=r BUCKET=gs://b IMAGE=your-registry/beam-tfrec:1 \
#     launch.sh gs://b/train.csv gs://b/dataset [build options]
#
# SERVICE_ACCOUNT and SUBNETWORK, if set, apply to the launcher's machine and to the workers.
# PRIVATE_IPS=1 gives them no public addresses. BEAM_VERSION and EXTRAS go into both images.
set -euo pipefail
: "${PROJECT:?}" "${REGION:?}" "${BUCKET:?}" "${IMAGE:?}"
manifests=${1:?give the manifests}
output=${2:?give the dataset folder}
shift 2
cd "$(dirname "$0")/../.."
template=$BUCKET/templates/beam-tfrec.json

for target in worker launcher; do
  # An image must be for the processor of the workers, whatever this machine has.
  docker build --platform linux/amd64 --file pipelines/dataflow/Dockerfile \
    --build-arg "BEAM_VERSION=${BEAM_VERSION:-2.79.0}" --build-arg PYTHON_VERSION=3.11 \
    ${EXTRAS:+--build-arg "EXTRAS=$EXTRAS"} --target "$target" --tag "$IMAGE-$target" .
  docker push "$IMAGE-$target"
done
gcloud dataflow flex-template build "$template" --project "$PROJECT" --image "$IMAGE-launcher" \
  --sdk-language PYTHON --metadata-file pipelines/dataflow/metadata.json

# ^~^ makes ~ the separator of parameters, since options have commas of their own.
parameters="^~^manifests=$manifests~output=$output~sdk_container_image=$IMAGE-worker"
if [ $# -gt 0 ]; then
  parameters+="~options=$(printf '%q ' "$@")"
fi
gcloud dataflow flex-template run "beam-tfrec-$(date +%Y%m%d-%H%M%S)" \
  --project "$PROJECT" --region "$REGION" --template-file-gcs-location "$template" \
  ${SERVICE_ACCOUNT:+--service-account-email "$SERVICE_ACCOUNT"} \
  ${SUBNETWORK:+--subnetwork "$SUBNETWORK"} ${PRIVATE_IPS:+--disable-public-ips} \
  --temp-location "$BUCKET/temp" --parameters "$parameters"
