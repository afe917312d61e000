"""Certificate authorities made for a test, and what they issue."""

import datetime
import ipaddress
import ssl
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    """`path` is its own certificate."""

    def __init__(self, folder, name="ca"):
        self.folder, self.name = Path(folder), name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.path = self._sign(name, self._key, 30, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name="server", days=30):
        """NAME.crt and NAME.key, good for a client or for a server on loopback. Issuing again replaces them."""
        key = ec.generate_private_key(ec.SECP256R1())
        hosts = [x509.DNSName("localhost"), *(x509.IPAddress(ipaddress.ip_address(a)) for a in ("127.0.0.1", "::1"))]
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        cert = self._sign(name, key, days, x509.SubjectAlternativeName(hosts))
        return Pair(cert, replace(self.folder / f"{name}.key", pem))

    def client_context(self, pair=None):
        """For an HTTPS client that trusts this authority, and shows `pair` if given."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.path)
        if pair:
            context.load_cert_chain(*pair)
        return context

    def _sign(self, name, key, days, extension):
        now = datetime.datetime.now(datetime.UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self.name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=10))
            .not_valid_after(now + datetime.timedelta(days=days))
            .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            .sign(self._key, hashes.SHA256())
        )
        return replace(self.folder / f"{name}.crt", certificate.public_bytes(serialization.Encoding.PEM))


def replace(path, content):
    """Swaps a file's content at once, as a mounted Secret does."""
    draft = path.with_name(path.name + ".new")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    return draft.replace(path)
