FROM python:3.11-slim AS build
RUN python -m venv /opt/weighbridge
COPY . /src
RUN /opt/weighbridge/bin/pip install --no-cache-dir -c /src/constraints.txt '/src[s3]'

FROM python:3.11-slim
# A named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/weighbridge weighbridge \
    && install -d -o weighbridge -g weighbridge -m 700 /var/lib/weighbridge /var/lib/weighbridge/blobs
COPY --from=build /opt/weighbridge /opt/weighbridge
ENV PATH=/opt/weighbridge/bin:$PATH \
    WEIGHBRIDGE_DATA_DIR=/var/lib/weighbridge
USER 10001:10001
WORKDIR /var/lib/weighbridge
EXPOSE 8470
ENTRYPOINT ["weighbridge"]
CMD ["serve", "--host", "0.0.0.0"]
