"""An S3 bucket as the place for jobs' files."""

from typing import Any

from exportjobs.results.base import Fence, Upload
from exportjobs.results.retry import NO_RETRY, Retry
from exportjobs.results.s3.objects import Objects
from exportjobs.results.s3.upload import MultipartUpload


class Bucket(Objects):
    def create(self, key: str, fence: Fence, retry: Retry = NO_RETRY) -> Upload:
        return MultipartUpload(self, key, fence, retry)

    def reopen(self, key: str, fence: Fence, state: Any, size: int) -> Upload:
        upload = MultipartUpload(self, key, fence, NO_RETRY)
        upload.restore(state, size)
        return upload
