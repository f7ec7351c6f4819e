from django.urls import include, path

urlpatterns = [path("jobs/", include("bide.django.urls"))]
