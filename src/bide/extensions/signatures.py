"""Signing a policy with Ed25519, and checking one."""

import os

import msgspec

from bide.extensions.files import parse_toml, read_limited, write_new
from bide.model import extras
from bide.model.errors import Denied, InvalidInput
from bide.model.policy import LAYERS, LONGEST_VALIDITY, Layer, Policy, SignedPolicy
from bide.model.units import HOUR, Duration, Millis, one_of, to_datetime, whole_number

extras.require("extensions", "signing")

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

LARGEST = 64 * 1024
_CONTEXT = b"bide policy 1\0"  # so that nothing else signed by the key can pass for a policy
Path = str | os.PathLike[str]


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """The signature is of the compact JSON of `signed`, so the file may be reformatted."""

    signed: SignedPolicy
    signature: bytes | None = None


def make_key(path: Path) -> str:
    """Write a private key that only this user can read, and return its public half."""
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_new(path, "the key", pem)
    return key.public_key().public_bytes_raw().hex()


def public_key(text: str) -> str:
    try:
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(text.strip())).public_bytes_raw().hex()
    except ValueError:
        raise InvalidInput("a public key is the 64 hexadecimal digits that `bide policy keygen` prints") from None


def sign(source: Path, key_file: Path, now: Millis) -> bytes:
    what = f"the policy {os.fspath(source)}"
    given = {
        key.lower().replace("-", "_"): value
        for key, value in parse_toml(read_limited(source, "the policy", LARGEST), what).items()
    }
    try:
        layer, epoch = one_of(given.pop("layer", ""), "layer", LAYERS), whole_number(given.pop("epoch", 0), "epoch")
        validity, tenant = (
            Duration.parse(given.pop("valid_for", "30d"), "valid_for", least=1000),
            given.pop("tenant", None),
        )
        if validity > LONGEST_VALIDITY or (layer == "tenant") != isinstance(tenant, str):
            raise InvalidInput(
                "it is valid for at most 400 days, and names a tenant if, and only if, its layer is that"
            )
        signed = SignedPolicy(layer, epoch, now, now + validity, Policy.parse(**given), tenant and tenant.lower())
    except InvalidInput as error:
        raise InvalidInput(f"{what}: {error}") from None
    try:
        key = serialization.load_pem_private_key(read_limited(key_file, "the key", LARGEST), None)
    except (UnsupportedAlgorithm, TypeError, ValueError) as error:
        raise error if isinstance(error, InvalidInput) else _not_a_key(key_file) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise _not_a_key(key_file)
    return (
        msgspec.json.format(msgspec.json.encode(Envelope(signed, key.sign(_CONTEXT + msgspec.json.encode(signed)))))
        + b"\n"
    )


def _not_a_key(path: Path) -> InvalidInput:
    return InvalidInput(f"{os.fspath(path)} is not a private key from `bide policy keygen`")


def verify(content: bytes, layers: dict[str, Layer], tenant: str | None, now: Millis) -> SignedPolicy:
    try:
        envelope = msgspec.json.decode(content.decode("utf-8-sig"), type=Envelope)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(
            f"the policy is damaged, or was never signed ({error}): make it with `bide policy sign`"
        ) from None
    signed = envelope.signed
    if envelope.signature is None:
        raise Denied("the policy is unsigned: sign it with `bide policy sign`")
    if (layer := layers.get(signed.layer)) is None:
        raise Denied(f"no key is pinned for the {signed.layer[:20]} policy: use `bide policy pin` first")
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(layer.key)).verify(
            envelope.signature, _CONTEXT + msgspec.json.encode(signed)
        )
    except InvalidSignature:
        raise Denied(
            "the policy was changed after it was signed, or signed by a key other than the pinned one"
        ) from None
    if signed.tenant != (tenant if signed.layer == "tenant" else None):
        raise Denied(f"the policy is for the tenant {signed.tenant!r}, and this store is not")
    if (signed.epoch <= layer.epoch and signed != layer.signed) or signed.issued_at < layer.not_before:
        raise Denied(f"the policy is older than this store allows: sign one now, with an epoch above {layer.epoch}")
    if signed.expires_at <= now or signed.issued_at > now + HOUR:
        valid = " to ".join(f"{to_datetime(time):%Y-%m-%d %H:%M}" for time in (signed.issued_at, signed.expires_at))
        raise Denied(f"the policy is valid only from {valid} UTC: sign a fresh one, or check the clock")
    return signed
