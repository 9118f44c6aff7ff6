"""A certificate authority for tests."""

import datetime
import ipaddress

import pytest

x509, hashes, serialization, ec = (
    pytest.importorskip(f"cryptography.{name}")
    for name in (
        "x509",
        "hazmat.primitives.hashes",
        "hazmat.primitives.serialization",
        "hazmat.primitives.asymmetric.ec",
    )
)

PEM = serialization.Encoding.PEM


def _certificate(name, key, signer, extension):
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("authority", name))
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), serial, now - day, now + day
    )
    return builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256())


class Authority:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.ca, self.certificate, self.key = (folder / n for n in ("ca.crt", "tls.crt", "tls.key"))
        self.options = [
            f"--tls-cert={self.certificate}",
            f"--tls-key={self.key}",
            f"--tls-ca={self.ca}",
        ]
        self._key = ec.generate_private_key(ec.SECP256R1())
        own = _certificate("authority", self._key, self._key, x509.BasicConstraints(True, None))
        self.ca.write_bytes(own.public_bytes(PEM))

    def issue(self, *hosts):
        """Writes a new certificate for those and 127.0.0.1, and returns it in DER."""
        key = ec.generate_private_key(ec.SECP256R1())
        loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        names = x509.SubjectAlternativeName([loopback, *map(x509.DNSName, hosts)])
        certificate = _certificate("store", key, self._key, names)
        self.certificate.write_bytes(certificate.public_bytes(PEM))
        self.key.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return certificate.public_bytes(serialization.Encoding.DER)
