from datetime import UTC, datetime, timedelta

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def seconds(ran):
    """When each noted start was, in seconds from the simulator's start."""
    return [(when - START) / timedelta(seconds=1) for _, when in ran]


def names(ran):
    return [name for name, _ in ran]


def raising(error):
    def then(ctx):
        raise error

    return then


def endings(run):
    return [receipt.ending for receipt in run.receipts()]
