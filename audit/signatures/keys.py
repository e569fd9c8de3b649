"""The elliptic-curve keys that the format allows, as PEM."""

import hashlib

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey
MAX_PEM_BYTES = 2**16

_HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
_OTHER_KIND = "It is not an elliptic-curve key on P-256, P-384 or P-521."


class BadKey(Exception):
    """The message never quotes the key."""


def new_private_pem() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def load_private_key(pem: bytes) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except TypeError:
        raise BadKey("It is encrypted. Store it without a password.") from None
    except UnsupportedAlgorithm:
        raise BadKey(_OTHER_KIND) from None
    except ValueError:
        raise BadKey("It is not a private key in PEM format.") from None
    if not isinstance(key, PrivateKey) or key.curve.name not in _HASHES:
        raise BadKey(_OTHER_KIND)
    return key


def load_public_key(pem: bytes) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(pem)
    except UnsupportedAlgorithm:
        raise BadKey(_OTHER_KIND) from None
    except ValueError:
        raise BadKey("It is not a public key in PEM format.") from None
    if not isinstance(key, PublicKey) or key.curve.name not in _HASHES:
        raise BadKey(_OTHER_KIND)
    return key


def public_pem(key: PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def fingerprint(key: PublicKey) -> str:
    """Of the PEM text, not of the DER: model-signing compares a bundle's hint with that."""
    return hashlib.sha256(public_pem(key)).hexdigest()


def hash_for(key: PublicKey) -> hashes.HashAlgorithm:
    return _HASHES[key.curve.name]
