# From the repository's root: docker build -f docker/cpu.Dockerfile -t neox:cpu .
FROM debian:bookworm-slim AS build
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends make
WORKDIR /source
COPY . .
RUN make install CUDA=0 DESTDIR=/staged
RUN docker/runtime_packages.sh build/neox >/packages.txt

FROM debian:bookworm-slim
COPY --from=build /packages.txt /tmp/packages.txt
RUN apt-get update -qq && xargs -a /tmp/packages.txt apt-get install -y -qq --no-install-recommends \
    && rm -rf /var/lib/apt/lists/* /tmp/packages.txt
COPY --from=build /staged/usr/local /usr/local
# Any user can run it, and the Hugging Face cache is looked for with the run's files.
ENV HOME=/work
WORKDIR /work
ENTRYPOINT ["neox"]
CMD ["--help"]
