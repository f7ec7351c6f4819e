site_name: Bide
site_description: Durable background jobs for Python that wait for the right moment
use_directory_urls: false # so that the built site opens from a folder, with no server

nav:
  - Start:
      - index.md
      - start/python.md
      - start/command.md
      - start/comparison.md
  - Guides:
      - Jobs in Python:
          - guides/jobs.md
          - guides/triggers.md
          - guides/conditions.md
          - guides/queues-and-partitions.md
          - guides/workflows.md
          - guides/hooks.md
          - guides/testing.md
      - Web services:
          - guides/django.md
          - guides/fastapi.md
          - guides/coming-from-celery.md
          - guides/workers.md
          - guides/fleet.md
          - guides/deploying.md
      - Commands on a schedule:
          - guides/command-line.md
          - guides/from-cron.md
          - guides/jobs-file.md
          - guides/services.md
      - Watching and mending:
          - guides/dashboard.md
          - guides/finding-runs.md
          - guides/alerts.md
          - guides/backups.md
          - guides/troubleshooting.md
      - Apps and extensions:
          - guides/desktop-app.md
          - guides/android.md
          - guides/first-extension.md
          - guides/extension-hosts.md
          - guides/extension-authors.md
          - guides/policy.md
      - Agents' usage:
          - guides/usage.md
          - guides/coming-from-ccusage.md
  - Concepts:
      - concepts/glossary.md
      - concepts/lifecycle.md
      - concepts/usage-collection.md
      - concepts/threat-model.md
      - concepts/internals.md
  - Reference:
      - reference/settings.md
      - reference/api.md
      - reference/sensors.md
      - reference/platforms.md
      - reference/benchmarks.md

theme:
  name: material
  font: false # the reader's own fonts, with no request to a third party
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_toc_entry: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            show_if_no_docstring: true
            members_order: source
            filters: ["!^_"]
