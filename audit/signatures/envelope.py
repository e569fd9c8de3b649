"""The file model.sig: a Sigstore bundle, with a DSSE envelope around the statement."""

from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Meta, Struct

from audit.signatures.keys import PrivateKey, PublicKey, fingerprint, hash_for
from audit.signatures.statement import BadSignature, Statement, decode, read_statement

MAX_SIGNATURE_BYTES = 2**25
"""The most files that an upload may have, with the longest paths, take half of this."""

_MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"


class _KeyHint(Struct):
    hint: str | None = None
    """model-signing wrote none before 1.1."""


class _Material(Struct, rename="camel"):
    public_key: _KeyHint | None = None


class _Signature(Struct):
    sig: bytes


class _Envelope(Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: Annotated[list[_Signature], Meta(min_length=1)]


class _Bundle(Struct, rename="camel"):
    media_type: str
    verification_material: _Material
    dsse_envelope: _Envelope


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload


def sign(payload: bytes, key: PrivateKey) -> bytes:
    """The same payload and key give the same bytes (RFC 6979), so a repeated pull changes no file."""
    public = key.public_key()
    signature = key.sign(_signed_bytes(payload), ec.ECDSA(hash_for(public), deterministic_signing=True))
    envelope = _Envelope(payload, _PAYLOAD_TYPE, [_Signature(signature)])
    return msgspec.json.encode(_Bundle(_MEDIA_TYPE, _Material(_KeyHint(fingerprint(public))), envelope))


def _read_bundle(data: bytes) -> _Bundle:
    if len(data) > MAX_SIGNATURE_BYTES:
        raise BadSignature(f"It is larger than the limit of {MAX_SIGNATURE_BYTES:,} bytes.")
    bundle: _Bundle = decode(data, _Bundle)
    for found, known in (
        (bundle.media_type, _MEDIA_TYPE),
        (bundle.dsse_envelope.payload_type, _PAYLOAD_TYPE),
    ):
        if found != known:
            raise BadSignature(f"It has the media type {found:.200}, and only {known} can be checked.")
    return bundle


def unverified_statement(data: bytes) -> Statement:
    """What a signature says, whoever made it."""
    return read_statement(_read_bundle(data).dsse_envelope.payload)


def verified_statement(data: bytes, key: PublicKey) -> Statement:
    bundle = _read_bundle(data)
    signer, envelope = bundle.verification_material.public_key, bundle.dsse_envelope
    if signer is None:
        raise BadSignature("It was made with a certificate, and only one made with a key can be checked.")
    if signer.hint and signer.hint != fingerprint(key):
        raise BadSignature(
            f"It was made with another key. Its fingerprint is {signer.hint:.64}, "
            f"and that of the given key is {fingerprint(key)}."
        )
    try:
        key.verify(envelope.signatures[0].sig, _signed_bytes(envelope.payload), ec.ECDSA(hash_for(key)))
    except InvalidSignature:
        raise BadSignature("It was changed after it was signed, or was made with another key.") from None
    return read_statement(envelope.payload)
