"""Signing policies, lists of revocations and packages with Ed25519, and checking them."""

import codecs
import os

import msgspec

from bide.extensions import versions
from bide.extensions.files import parse_toml, write_new
from bide.extensions.revocations import RevocationList
from bide.model import extras
from bide.model.errors import Denied, InvalidInput
from bide.model.policy import LAYERS, LONGEST_VALIDITY, Layer, Policy, SignedPolicy
from bide.model.units import HOUR, Duration, Millis, one_of, to_datetime, whole_number
from bide.system.files import read_limited

extras.require("extensions", "signing")

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

LARGEST = 64 * 1024
LARGEST_LIST = 2**20
# Each kind of message has its own beginning, so that nothing else that a key has signed can pass for it.
_CONTEXT = b"bide policy 1\0"
_LIST_CONTEXT = b"bide revocations 1\0"
Path = str | os.PathLike[str]


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """The signature is of the compact JSON of `signed`, so the file may be reformatted."""

    signed: SignedPolicy
    signature: bytes | None = None


class _ListEnvelope(msgspec.Struct, forbid_unknown_fields=True):
    signed: RevocationList
    signature: bytes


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
        layer = one_of(given.pop("layer", ""), "layer", LAYERS)
        epoch = whole_number(given.pop("epoch", 0), "epoch")
        validity = Duration.parse(given.pop("valid_for", "30d"), "valid_for", least=1000)
        tenant = given.pop("tenant", None)
        if validity > LONGEST_VALIDITY or (layer == "tenant") != isinstance(tenant, str):
            raise InvalidInput(
                "it is valid for at most 400 days, and names a tenant if, and only if, its layer is that"
            )
        signed = SignedPolicy(layer, epoch, now, now + validity, Policy.parse(**given), tenant and tenant.lower())
    except InvalidInput as error:
        raise InvalidInput(f"{what}: {error}") from None
    signature = read_key(key_file).sign(_CONTEXT + msgspec.json.encode(signed))
    return msgspec.json.format(msgspec.json.encode(Envelope(signed, signature))) + b"\n"


def read_key(path: Path) -> Ed25519PrivateKey:
    pem = read_limited(path, "the key", LARGEST)
    try:
        key = serialization.load_pem_private_key(pem.removeprefix(codecs.BOM_UTF8), None)
    except (UnsupportedAlgorithm, TypeError, ValueError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidInput(f"{os.fspath(path)} is not a private key from `bide policy keygen` or `bide ext keygen`")
    return key


def is_signed(key: bytes, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


def sign_revocations(source: Path, key_file: Path) -> bytes:
    what = f"the list {os.fspath(source)}"
    try:
        given = msgspec.convert(parse_toml(read_limited(source, "the list", LARGEST_LIST), what), RevocationList)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{what}: {error}") from None
    packages = {id.strip().lower(): wanted.strip() for id, wanted in given.packages.items()}
    for wanted in set(packages.values()) - {"*"}:
        versions.fits("0", wanted)
    signed = RevocationList(whole_number(given.serial, "serial"), packages, tuple(map(public_key, given.keys)))
    signature = read_key(key_file).sign(_LIST_CONTEXT + msgspec.json.encode(signed))
    return msgspec.json.format(msgspec.json.encode(_ListEnvelope(signed, signature))) + b"\n"


def verify_revocations(path: Path, key: str) -> RevocationList:
    content = read_limited(path, "the list", 2 * LARGEST_LIST)
    try:
        envelope = msgspec.json.decode(content.decode("utf-8-sig"), type=_ListEnvelope)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the list is damaged, or was never signed ({error}): use `bide ext sign-list`") from None
    if not is_signed(bytes.fromhex(key), envelope.signature, _LIST_CONTEXT + msgspec.json.encode(envelope.signed)):
        raise Denied("the list was changed after it was signed, or signed by another key")
    return envelope.signed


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
    if not is_signed(bytes.fromhex(layer.key), envelope.signature, _CONTEXT + msgspec.json.encode(signed)):
        raise Denied("the policy was changed after it was signed, or signed by a key other than the pinned one")
    if signed.tenant != (tenant if signed.layer == "tenant" else None):
        raise Denied(f"the policy is for the tenant {signed.tenant!r}, and this store is not")
    if (signed.epoch <= layer.epoch and signed != layer.signed) or signed.issued_at < layer.not_before:
        raise Denied(f"the policy is older than this store allows: sign one now, with an epoch above {layer.epoch}")
    if signed.expires_at <= now or signed.issued_at > now + HOUR:
        valid = " to ".join(f"{to_datetime(time):%Y-%m-%d %H:%M}" for time in (signed.issued_at, signed.expires_at))
        raise Denied(f"the policy is valid only from {valid} UTC: sign a fresh one, or check the clock")
    return signed
