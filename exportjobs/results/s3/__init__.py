"""Files in an S3 bucket, or in anything that speaks its API. The endpoint and credentials are boto3's to find."""

from exportjobs.errors import needs_extra

with needs_extra("s3"):
    from exportjobs.results.s3.bucket import Bucket

__all__ = ["Bucket"]
