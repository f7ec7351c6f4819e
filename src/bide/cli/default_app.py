"""The app that the command works on when it is given no other."""

import bide
from bide.usage import Collector

app = bide.App("bide")
collector = Collector(app)
