FROM python:3.11-slim

COPY pyproject.toml setup.cfg README.md /src/
COPY exportjobs /src/exportjobs
RUN pip install --no-cache-dir "/src[all]" && rm -r /src
RUN useradd --uid 10001 --no-create-home exportjobs && install -d -o exportjobs -m 700 /data

# By number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000

HEALTHCHECK --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]

# No shell stands in between, so SIGTERM reaches gunicorn. Off loopback, even the demo needs an API key.
ENTRYPOINT ["exportjobs"]
CMD ["serve", "--demo", "--bind", "0.0.0.0:8000"]
