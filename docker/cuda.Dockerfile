# From the repository's root: docker build -f docker/cuda.Dockerfile -t neox:cuda .
# NVIDIA's images have cuBLASLt and NCCL. cuDNN is added from their repository, for a recent one.
ARG CUDA_RELEASE=13.0.2

FROM nvidia/cuda:${CUDA_RELEASE}-devel-ubuntu24.04 AS build
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends make libcudnn9-dev-cuda-13
WORKDIR /source
COPY . .
RUN make install CUDA=1 CUDNN=1 DESTDIR=/staged
RUN docker/runtime_packages.sh build/neox >/packages.txt && echo libcudnn9-cuda-13 >>/packages.txt

FROM nvidia/cuda:${CUDA_RELEASE}-runtime-ubuntu24.04
COPY --from=build /packages.txt /tmp/packages.txt
RUN apt-get update -qq && xargs -a /tmp/packages.txt apt-get install -y -qq --no-install-recommends \
    && rm -rf /var/lib/apt/lists/* /tmp/packages.txt
COPY --from=build /staged/usr/local /usr/local
# Any user can run it, and the Hugging Face cache is looked for with the run's files.
ENV HOME=/work
WORKDIR /work
ENTRYPOINT ["neox"]
CMD ["--help"]
