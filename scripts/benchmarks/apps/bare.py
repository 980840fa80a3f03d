"""The limit: Werkzeug's routing, request and response, with no job behind them."""

import json

from werkzeug.routing import Map, Rule
from werkzeug.wrappers import Request, Response

routes = Map([Rule("/v1/jobs", methods=["POST"], endpoint=202), Rule("/v1/jobs/<job_id>", endpoint=200)])


@Request.application
def app(request):
    status, _ = routes.bind_to_environ(request.environ).match()
    if status == 202:
        request.get_json(force=True)
    return Response(json.dumps({"id": "1", "status": "succeeded", "value": 0}), status, mimetype="application/json")
