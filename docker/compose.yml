# docker compose -f docker/compose.yml run --rm cpu train CONFIG...
#
# NEOX_WORK is the folder that appears as /work (default: the repository), and NEOX_USER is the
# UID:GID that its new files belong to.
name: neox

x-common: &common
  user: ${NEOX_USER:-1000:1000}
  volumes:
    - ${NEOX_WORK:-..}:/work
  init: true
  # On `docker stop`, a run finishes its step and saves.
  stop_grace_period: 10m
  # Ranks on one machine talk through shared memory, of which Docker gives only 64 MB.
  shm_size: 8gb

services:
  cpu:
    <<: *common
    image: neox:cpu
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile

  cuda:
    <<: *common
    image: neox:cuda
    build:
      context: ..
      dockerfile: docker/cuda.Dockerfile
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
