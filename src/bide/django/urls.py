"""The dashboard, for staff: `path("jobs/", include("bide.django.urls"))`."""

from django.urls import re_path

from bide.django.dashboard import dashboard

app_name = "bide"
urlpatterns = [
    re_path(r"^$", dashboard, name="dashboard"),
    re_path(r"^(?P<path>.+)$", dashboard, name="page"),
]
