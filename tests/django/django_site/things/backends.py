from bide.django import Backend


class OwnBackend(Backend):
    pass
