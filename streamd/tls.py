"""What every TLS client of streamd accepts of a server."""

import ssl


def accepting_plain_authorities(context: ssl.SSLContext) -> ssl.SSLContext:
    """From Python 3.13, a default context refuses a CA with no key usage, as mosquitto-tls(7) makes one.

    The chain, its dates and the host's name are still checked.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
