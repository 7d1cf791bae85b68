"""What shows a daemon that it is the controller who asks for its links, rules and log."""

import hmac

MAX_LENGTH = 128
_VALID_FOR = 300  # seconds, either way: clocks differ


def make_token(signing_key: str, now: float) -> bytes:
    stamp = str(int(now))
    return f"{stamp} {hmac.new(signing_key.encode(), f'report {stamp}'.encode(), 'sha256').hexdigest()}".encode()


def is_valid(token: bytes, signing_key: str, now: float) -> bool:
    stamp = token.partition(b" ")[0]
    fresh = stamp.isdigit() and len(stamp) < 12 and abs(now - int(stamp)) <= _VALID_FOR
    return fresh and hmac.compare_digest(token, make_token(signing_key, int(stamp)))
