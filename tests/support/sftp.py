"""OpenSSH's server on a free loopback port. It offers only SFTP, and does not run as root."""

import getpass
import os
import shutil
import subprocess

from tests.support.processes import Process, free_port, listening, program, server_folder, unprivileged

USER = "daemon"  # Where the tests run as root, the server runs as this user. OpenSSH lets no one in as `nobody`.


def make_key(path, passphrase="", kind="ed25519"):
    """Return the public key."""
    subprocess.run([program("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return " ".join(path.with_suffix(".pub").read_text().split()[:2])


class Sftp(Process):
    """A login starts in `home`. `options` are those of a destination that the server accepts.

    `denied` names the requests that it refuses, with commas between them. It has an Ed25519 host key, and one of
    each of `other_kinds`.
    """

    def __init__(self, denied="", other_kinds=()):
        self.folder, self.port, account = server_folder("sftp", USER), free_port(), unprivileged(USER)
        self.user, self.home = USER if account else getpass.getuser(), self.folder / "home"
        self.home.mkdir()
        self.host_key = make_key(self.folder / "host_key")
        self.other_host_keys = {kind: make_key(self.folder / f"host_key_{kind}", kind=kind) for kind in other_kinds}
        host_key_files = [self.folder / "host_key", *(self.folder / f"host_key_{kind}" for kind in other_kinds)]
        (self.folder / "authorized_keys").write_text(make_key(self.folder / "key") + "\n")
        self.options = {"key_file": self.folder / "key", "known_hosts": self.folder / "known_hosts"}
        self.trust(self.port)
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "AuthorizedKeysFile": self.folder / "authorized_keys",
            "PidFile": "none",
            "StrictModes": "no",
            "MaxStartups": "200",
            "PasswordAuthentication": "no",
            "Subsystem": f"sftp internal-sftp -d {self.home}",
            "ForceCommand": f"internal-sftp -d {self.home}" + (f" -P {denied}" if denied else ""),
        }
        (self.folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        for path in (self.home, *host_key_files) if account else ():
            os.chown(path, account["user"], account["group"])
        sshd = [program("sshd"), "-D", "-e", "-f", self.folder / "config", *(f"-h{path}" for path in host_key_files)]
        super().__init__(["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *sshd], self.folder / "sshd.log", **account)
        try:
            self.until(lambda: listening(self.port))
        except BaseException:
            self.kill()
            raise

    def url(self, path, port=None):
        return f"sftp://{self.user}@127.0.0.1:{port or self.port}/~/{path}"

    def trust(self, port):
        """Know the host's key at that port too, which may be a relay's."""
        with self.options["known_hosts"].open("a") as file:
            file.write(f"[127.0.0.1]:{port} {self.host_key}\n")

    def limit_files(self, size="unlimited"):
        """For later logins, fail each write past that size, as a full disk does."""
        subprocess.run(
            [program("prlimit"), "--pid", str(self.pid), f"--fsize={size}:"], check=True, **unprivileged(USER)
        )

    def kill(self):
        super().kill()
        shutil.rmtree(self.folder, ignore_errors=True)
