"""muster._native's public-key encryption, by which a rank on another host gets the token."""

import random

import pytest

from muster._native import decrypt_with, encrypt_to, public_key_of

KEY = bytes(range(32))


def test_a_public_key_is_that_of_rfc_7748():
    private = bytes.fromhex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a")
    public = "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"
    assert public_key_of(private).hex() == public


@pytest.mark.parametrize("size", [0, 1, 256, 1024])
def test_only_the_keys_owner_reads_a_message(size):
    message = random.Random(size).randbytes(size)
    first, second = (encrypt_to(public_key_of(KEY), message) for _ in range(2))
    assert first != second
    assert decrypt_with(KEY, first) == decrypt_with(KEY, second) == message
    with pytest.raises(ValueError, match="not valid"):
        decrypt_with(KEY[::-1], first)


def test_any_change_to_a_message_is_refused():
    sent = encrypt_to(public_key_of(KEY), b"a token")
    assert b"token" not in sent
    changed = [sent[:size] for size in range(len(sent))] + [sent + b"x", sent + bytes(2000)]
    for bit in range(8 * len(sent)):
        changed.append((int.from_bytes(sent, "big") ^ 1 << bit).to_bytes(len(sent), "big"))
    for message in changed:
        with pytest.raises(ValueError, match="not valid"):
            decrypt_with(KEY, message)


@pytest.mark.parametrize(
    ("key", "size"),
    [(b"", 1), (KEY[1:], 1), (bytes(32), 1), (KEY, 1025)],
    ids=["no key", "short key", "key that makes the secret known", "long message"],
)
def test_a_bad_key_or_a_long_message_is_refused(key, size):
    with pytest.raises(ValueError, match="not valid"):
        encrypt_to(key, bytes(size))
