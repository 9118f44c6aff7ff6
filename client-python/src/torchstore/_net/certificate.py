"""A certificate for one writer's data port, which readers get from the controller."""

import datetime
import os
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def made_up() -> tuple[ssl.SSLContext, bytes]:
    """A server's context, and its certificate in PEM. The key never reaches a disk."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "a TorchStore writer")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime(2000, 1, 1),
        not_valid_after=datetime.datetime(9999, 1, 1),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    public = certificate.public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with open(os.memfd_create("torchstore-key"), "wb", buffering=0) as file:
        file.write(public + secret)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context, public
