"""A dataset's `defaults=`: the fields of a request that the caller may leave out."""

from collections.abc import Mapping
from typing import Any

import msgspec

from exportjobs.errors import InvalidRequest
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.formats import FORMATS
from exportjobs.exports.model.request import ExportRequest
from exportjobs.tasks.params import Params

MERGED_BY_NAME = ("params", "options")


class Defaults(dict[str, Any]):
    """The default fields, checked and in their usual spelling."""

    def __init__(self, given: object, params: Params, max_rows: int | None) -> None:
        if not isinstance(given, Mapping):
            raise InvalidRequest('it must hold the fields of an export request, such as {"format": "xlsx"}')
        parsed = parse_request(given, max_rows)
        usable = Params({name: param for name, param in params.items() if name in parsed.params or not param.required})
        usable.parse(parsed.params)  # The caller may give the required params that have no default here.
        super().__init__(as_given(parsed, given))

    def fill(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Return the request with the fields that it leaves out. A null turns any default but `format` off."""
        filled = self | {name: value for name, value in request.items() if value is not None or name != "format"}
        for name in MERGED_BY_NAME:
            if name in self and isinstance(given := request.get(name), Mapping | None):
                filled[name] = {**self[name], **(given or {})}
        format = FORMATS.get(str(filled.get("format")).strip().lower())
        if "compression" not in request and format and not format.compressible:
            filled.pop("compression", None)
        # A null is kept only where it overrides a default, so that a retry asks for the same.
        return {name: value for name, value in filled.items() if value is not None or name in self}


def as_given(parsed: ExportRequest, given: Mapping[str, Any]) -> dict[str, Any]:
    """The checked request as plain data, with just the fields that were given, even those that have the usual value.

    An explicit `"format": "csv"` or `"timezone": "UTC"` must still override a default when the job runs or is retried.
    """
    fields = {name: getattr(parsed, name) for name in given if name in parsed.__struct_fields__}
    if "options" in fields:
        fields["options"] = {name: getattr(parsed.options, name) for name in given["options"] or ()}
    plain: dict[str, Any] = msgspec.to_builtins(fields)
    return plain


def with_host_zone(request: Mapping[str, Any], context: Mapping[str, Any]) -> Mapping[str, Any]:
    """A request that names no time zone gets the one in the job's trusted context, if there is one."""
    if not context.get("timezone"):
        return request
    return {**request, "options": {"timezone": str(context["timezone"]), **(request.get("options") or {})}}
