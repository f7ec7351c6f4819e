"""The plain app, with the parts of Bide whose libraries PyInstaller cannot follow by itself."""

import os

import roles

import bide
from bide.usage import Collector


def cost():
    collector = Collector(roles.app)
    collector.collect()
    return collector.report().totals.cost_usd


def alert(url):
    roles.app.notifications.add(url)
    roles.app.add("failing", bide.Command(["false"])).now()
    roles.app.drain()


if __name__ == "__main__":
    if not os.environ.get("FORGET_THE_CALL"):
        bide.freeze_support()
    vars(roles).update(cost=cost, alert=alert)
    roles.main()
