"""The client's own errors. It raises the service's errors as the classes in `exportjobs.errors`."""

from exportjobs.errors import ExportJobsError
from exportjobs.job import Job


class ServiceError(ExportJobsError):
    """An error reply with no more specific class, such as a refused token or a page that is not the API."""

    def __init__(self, message: str, status: int = 500, code: str = "service_error") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class TimedOut(ExportJobsError, TimeoutError):
    """The call's `timeout` passed. The job goes on."""

    code = "timed_out"


class CorruptFile(ExportJobsError):
    """Two downloads in a row did not match the job's size and SHA-256. Nothing was saved."""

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
