"""Writes what a trial on one machine needs into a new folder: certificates, and keys and data for two sites.

In a real federation, each site makes its own key and already has its data.
"""

import argparse
import datetime
import ipaddress
from pathlib import Path

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from sklearn.datasets import load_digits


def write_certificates(folder: Path) -> None:
    """An authority, and a certificate from it for 127.0.0.1. The authority's key is thrown away."""
    keys = {name: ec.generate_private_key(ec.SECP384R1()) for name in ("ca", "server")}
    names = {name: x509.Name.from_rfc4514_string(f"CN=trial {name}") for name in keys}
    now, authority = datetime.datetime.now(datetime.UTC), keys["ca"].public_key()
    for name, key in keys.items():
        is_ca = name == "ca"
        usage = x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False)
        certificate = (
            x509.CertificateBuilder(names["ca"], names[name], key.public_key(), x509.random_serial_number())
            .not_valid_before(now)
            .not_valid_after(now + datetime.timedelta(days=30))
            .add_extension(x509.BasicConstraints(is_ca, None), True)
            .add_extension(usage, True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority), False)
            .add_extension(
                x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
            )
            .sign(keys["ca"], hashes.SHA384())
        )
        (folder / f"{name}.crt").write_bytes(certificate.public_bytes(Encoding.PEM))
    secret = keys["server"].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "server.key").write_bytes(secret)


def write_site_key(path: Path) -> None:
    """As `ssh-keygen -t ecdsa -b 384` does."""
    key = ec.generate_private_key(ec.SECP384R1())
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    path.with_suffix(".pub").write_bytes(
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    )


def prepare(folder: Path, port: int) -> None:
    folder.mkdir(mode=0o700, parents=True)
    write_certificates(folder)
    digits = load_digits()
    for site, rows in enumerate((slice(None, 600), slice(600, None))):
        x, y = digits.data[rows] / 16, digits.target[rows]
        np.savez(folder / f"site{site}.npz", x=x[100:], y=y[100:], x_val=x[:100], y_val=y[:100])
        write_site_key(folder / f"site{site}.key")
    authority = (folder / "ca.crt").absolute().as_posix()
    connection = f'[superlink.trial]\naddress = "127.0.0.1:{port}"\nroot-certificates = "{authority}"\n'
    (folder / "config.toml").write_text(f'[superlink]\ndefault = "trial"\n\n{connection}', encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=8000, help="of the SuperLink")
    prepare(**vars(parser.parse_args()))
