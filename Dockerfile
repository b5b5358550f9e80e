FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# .git comes along, since `pilot version` takes its information from it.
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /out/pilot ./cmd/pilot \
 && mkdir /out/state

FROM scratch
# For remote Kubernetes clusters whose certificates come from a public CA.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /
COPY --from=build /out/pilot /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/state /var/lib/xdspilot
# The default state directory is then under /var/lib/xdspilot.
ENV PATH=/usr/local/bin XDG_STATE_HOME=/var/lib
USER 65532:65532
EXPOSE 15010 15014
ENTRYPOINT ["pilot"]
CMD ["--help"]
