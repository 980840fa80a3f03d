from tests.support.receivers import receiver, service, sftp  # noqa: F401
