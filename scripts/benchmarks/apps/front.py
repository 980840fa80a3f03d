"""The Flask app that users would put in front of a task queue."""

from flask import Flask, request


def flask_app(submit, look_up):
    """`submit` takes a task's name and gives an id. `look_up` gives the value of a job that is done, or None."""
    app = Flask(__name__)

    @app.post("/v1/jobs")
    def create():
        job_id = submit(request.get_json(force=True)["task"])
        return {"id": job_id, "status": "queued"}, 202, {"Location": f"/v1/jobs/{job_id}", "Retry-After": "1"}

    @app.get("/v1/jobs/<job_id>")
    def show(job_id):
        value = look_up(job_id)
        return {"id": job_id, "status": "queued" if value is None else "succeeded", "value": value}

    return app
