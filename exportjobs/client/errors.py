"""What can go wrong for a client, beside the service's own errors, which it raises as `exportjobs.errors` has them."""

from exportjobs.errors import ExportJobsError
from exportjobs.job import Job


class ServiceError(ExportJobsError):
    """An answer that has no class of its own: a refused token, say, or a page that is not the API."""

    def __init__(self, message: str, status: int = 500, code: str = "service_error") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class TimedOut(ExportJobsError, TimeoutError):
    """The call's `timeout` passed. The job goes on."""

    code = "timed_out"


class CorruptFile(ExportJobsError):
    """Twice, the download did not have the job's size and SHA-256. Nothing was saved."""

    code = "corrupt_file"


class Unsuccessful(ExportJobsError):
    """The job ended with no file to save."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job, self.code = job, job.error_code or job.status.value


class JobFailed(Unsuccessful):
    def __str__(self) -> str:
        return f"{self.job.id} failed: {self.job.error}"


class JobCanceled(Unsuccessful):
    def __str__(self) -> str:
        return f"{self.job.id} was canceled"
