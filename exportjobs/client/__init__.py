"""The client of an exportjobs service: `Client(url, token=...).export("orders").save("orders.csv")`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import urlencode

import msgspec

from exportjobs.client.errors import CorruptFile, JobCanceled, JobFailed, ServiceError, TimedOut
from exportjobs.client.remote import RemoteJob, job_path
from exportjobs.client.transport import Transport
from exportjobs.errors import ConfigError

__all__ = ["Client", "CorruptFile", "JobCanceled", "JobFailed", "RemoteJob", "ServiceError", "TimedOut"]


class _Page(msgspec.Struct):
    jobs: list[RemoteJob]
    next: str | None = None


class _Datasets(msgspec.Struct):
    datasets: list[dict[str, Any]]


class Client:
    """A service's API, with retries. `url` and `token` default to EXPORTJOBS_URL and EXPORTJOBS_TOKEN.

    `timeout` bounds each call, in seconds, unless the call has its own.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float | None = None) -> None:
        url = os.environ.get("EXPORTJOBS_URL", "") if url is None else url
        token = os.environ.get("EXPORTJOBS_TOKEN", "") if token is None else token
        if not url.strip():
            raise ConfigError("give the service's URL, or set EXPORTJOBS_URL")
        self._transport = Transport(url.strip(), token.strip(), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def export(
        self,
        dataset: str | None = None,
        *,
        format: str | None = None,
        compression: str | None = None,
        rows: int | None = None,
        part_mb: int | None = None,
        params: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        where: Mapping[str, Mapping[str, Any]] | None = None,
        order_by: str | Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
        since: str | None = None,
        with_keys: bool | None = None,
        webhook_url: str | None = None,
        notify: bool | None = None,
        idempotency_key: str | None = None,
    ) -> RemoteJob:
        """Start an export, and return as soon as it is accepted. What is left out takes the dataset's default."""
        request = {
            "dataset": dataset,
            "format": format,
            "compression": compression,
            "rows": rows,
            "part_mb": part_mb,
            "params": params,
            "columns": columns,
            "where": where,
            "order_by": order_by,
            "options": options,
            "since": since,
            "with_keys": with_keys,
            "webhook_url": webhook_url,
            "notify": notify,
        }
        return self._transport.post("/v1/exports", request, RemoteJob, idempotency_key).on(self._transport)

    def submit(
        self,
        task: str,
        params: Mapping[str, Any] | None = None,
        *,
        webhook_url: str | None = None,
        notify: bool | None = None,
        idempotency_key: str | None = None,
    ) -> RemoteJob:
        """Start a custom task, and return as soon as it is accepted."""
        request = {"task": task, "params": params, "webhook_url": webhook_url, "notify": notify}
        return self._transport.post("/v1/jobs", request, RemoteJob, idempotency_key).on(self._transport)

    def view(
        self, path: str, form: Mapping[str, Any] | None = None, *, idempotency_key: str | None = None
    ) -> RemoteJob:
        """Request a view that runs in the background, at a path from the host's root. With `form`, it is a POST."""
        return self._transport.request_view(path, form, RemoteJob, idempotency_key).on(self._transport)

    def get(self, job_id: str) -> RemoteJob:
        return self._transport.call("GET", job_path(job_id.strip()), RemoteJob)[0].on(self._transport)

    def datasets(self) -> list[dict[str, Any]]:
        """What the caller may export, each with its `name`, `params`, `columns`, `defaults` and `max_rows`."""
        return self._transport.call("GET", "/v1/datasets", _Datasets)[0].datasets

    def list(self, *, status: str | None = None, owner: str | None = None) -> Iterator[RemoteJob]:
        """The caller's jobs, newest first, fetched a page at a time. An admin may name an `owner`, or "*"."""
        query = {name: value for name, value in {"status": status, "owner": owner}.items() if value is not None}
        link: str | None = f"/v1/jobs?{urlencode(query)}"
        while link:
            page, _ = self._transport.call("GET", link, _Page)
            yield from (job.on(self._transport) for job in page.jobs)
            link = page.next
