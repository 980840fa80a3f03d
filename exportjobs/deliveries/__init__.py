"""Sending a finished job's files to a bucket, an SFTP server, a folder or an inbox, and telling its caller by mail.

`destination.py` and `notify.py` are the two kinds of follow-up. `parcel.py` names and orders a job's files for any
`Place`, and each kind of place has a module of its own.
"""
